"""What RDMA needs of Ethernet."""
