"""Measures RDMA bandwidth with perftest. The only part of hostcheck that sends traffic."""
