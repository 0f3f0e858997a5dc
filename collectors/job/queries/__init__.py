"""Questions to the kernel about jobs."""
