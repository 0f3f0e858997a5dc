"""What rules, commands and metrics share, computed once per run."""
