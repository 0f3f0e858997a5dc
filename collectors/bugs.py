"""Reports an internal error. Such an error must lose only the part of a check in which it happens."""

import os
import sys

_told: set[str] = set()


def tell_of_bug(part: str, error: Exception) -> str:
    """Print the error once on standard error, and return a line that names the part and its error."""
    line = f"{part}: {error!a}"[:300]
    if part not in _told:
        _told.add(part)
        if os.environ.get("HOSTCHECK_DEBUG"):
            import traceback

            traceback.print_exception(error)
        print(
            f"hostcheck: internal error, skipped {line}. This is a bug in hostcheck. Set HOSTCHECK_DEBUG=1 to see "
            "the traceback",
            file=sys.stderr,
        )
    return line
