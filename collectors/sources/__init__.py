"""The seam between collectors and a host, which is live or a capture."""
