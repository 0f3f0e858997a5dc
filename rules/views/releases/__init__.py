"""Which known faults of a software release apply to a host or a log."""
