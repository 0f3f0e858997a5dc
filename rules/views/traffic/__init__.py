"""Which way jobs send their bytes between hosts, and how fast."""
