"""Collects the running processes, and what NCCL finds when it starts in one of them."""
