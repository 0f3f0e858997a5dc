"""Tools whose output shows what jobs do."""
