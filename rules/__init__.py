"""Facts to findings, with no I/O and no clock."""
