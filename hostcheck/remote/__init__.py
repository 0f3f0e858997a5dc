"""Runs hostcheck on other hosts through what the site already has: srun, kubectl or ssh."""
