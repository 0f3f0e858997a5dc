"""The libraries that move data between GPUs beside NCCL: where each runs, and what it chooses."""
