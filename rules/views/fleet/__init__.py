"""Views that compare many hosts."""
