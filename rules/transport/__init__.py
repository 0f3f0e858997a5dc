"""Rules about the paths between GPUs other than NCCL's: transfer libraries, and NVLink between hosts."""
