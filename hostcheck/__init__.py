"""Finds the host faults that silently slow multi-node GPU training."""

__version__ = "0.1.0"
