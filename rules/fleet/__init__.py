"""Rules that compare hosts with each other."""
