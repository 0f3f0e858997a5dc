"""What `hostcheck job` learns from the samples of all of a job's hosts."""
