"""Hosts held against each other."""
