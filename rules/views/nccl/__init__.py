"""What NCCL would do on this host, given its settings."""
