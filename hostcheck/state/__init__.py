"""Stores what one run leaves for the next: counter samples, the devices seen, and the faults with their verdict."""
