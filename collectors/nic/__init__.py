"""RDMA devices, their network interfaces, QoS and counters."""
