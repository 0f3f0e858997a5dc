"""The GPUs, their driver and their own interconnect."""
