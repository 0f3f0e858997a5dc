"""Sources give collectors one interface to a host, whether it is live or a capture."""
