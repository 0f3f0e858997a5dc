"""Parsers for the tools that describe the machine."""
