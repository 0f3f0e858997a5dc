"""What NCCL or RCCL does with this host."""
