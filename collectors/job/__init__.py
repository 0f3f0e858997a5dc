"""Running processes, and what NCCL finds when it starts in one."""
