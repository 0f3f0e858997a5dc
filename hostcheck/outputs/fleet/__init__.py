"""A fleet's comparison."""
