"""Finds the host faults that silently slow multi-node GPU training."""

import gc

__version__ = "0.1.0"

# Imports and checks make many objects and little garbage, so collecting at Python's usual pace only costs time.
gc.set_threshold(100_000)
