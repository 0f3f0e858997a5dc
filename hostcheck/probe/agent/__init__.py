"""The part of `probe --hosts` and `probe --nccl` that runs on each host."""
