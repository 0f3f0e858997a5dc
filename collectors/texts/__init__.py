"""Parsers of other tools' output."""
