"""Which GPUs and NICs there are, how they are connected, and which NICs are the fabric."""
