"""Parsers for what a hung job leaves: NCCL's RAS reports, Python stacks and PyTorch's flight-recorder dumps."""
