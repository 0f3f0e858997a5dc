"""Jobs, and what NCCL does in them."""
