"""NVIDIA's and AMD's GPUs, as their drivers and tools show them."""
