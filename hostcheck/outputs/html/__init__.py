"""Reports as one self-contained page each, with no script."""

from hostcheck.outputs.html.host import render

__all__ = ["render"]
