"""RDMA ports, on InfiniBand and Ethernet alike."""
