"""A plan, as a script or as JSON."""
