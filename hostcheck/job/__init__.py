"""`hostcheck job`: samples a job on one host, and judges the samples of all its hosts."""
