"""An error of hostcheck's own, which must cost only the part that it happens in."""

import os
import sys

_told: set[str] = set()


def tell_of_bug(part: str, error: Exception) -> str:
    """Says so on standard error, once, and gives the part and its error as a line."""
    line = f"{part}: {error!a}"[:300]
    if part not in _told:
        _told.add(part)
        if os.environ.get("HOSTCHECK_DEBUG"):
            import traceback

            traceback.print_exception(error)
        print(f"hostcheck: a bug in hostcheck cost {line}. HOSTCHECK_DEBUG=1 shows where", file=sys.stderr)
    return line
