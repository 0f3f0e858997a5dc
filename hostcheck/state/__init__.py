"""What one run leaves for the next: counter samples, the devices seen, and held findings."""
