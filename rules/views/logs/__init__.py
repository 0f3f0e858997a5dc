"""What the log of a job shows."""
