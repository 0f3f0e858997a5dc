"""Rules about how NCCL or RCCL uses this host."""
