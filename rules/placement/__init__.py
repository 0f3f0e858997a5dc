"""Where GPUs, NICs, memory and ranks sit relative to each other."""
