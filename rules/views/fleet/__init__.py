"""Many hosts side by side."""
