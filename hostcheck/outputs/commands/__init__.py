"""What the commands other than `run` and `compare` print."""
