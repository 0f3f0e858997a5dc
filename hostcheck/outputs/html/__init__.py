"""Reports as one self-contained page each, with no script."""
