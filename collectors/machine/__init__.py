"""The machine itself: its system, NUMA nodes and PCI tree."""
