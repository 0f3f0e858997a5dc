"""What `probe` proves about the network between hosts."""
