"""Parsers for the tools that describe NICs."""
