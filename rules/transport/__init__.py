"""Rules about the paths between GPUs beside NCCL: transfer libraries, and NVLink between hosts."""
