"""Loads many hosts' reports and compares them."""
