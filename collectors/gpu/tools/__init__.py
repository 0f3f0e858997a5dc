"""The GPU vendors' tools."""
