"""Rules about one job: why it failed, or what it waits for."""
