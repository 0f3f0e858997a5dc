"""What one run leaves for the next: counter samples, the devices seen, and the record of faults with its verdict."""
