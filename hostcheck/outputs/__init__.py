"""Each module turns a result into text, and writes nothing."""
