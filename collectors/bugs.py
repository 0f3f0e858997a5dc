"""Reports an internal error, so that only the part in which it happened is lost."""

import os
import sys

_told: set[str] = set()


def tell_of_bug(part: str, error: Exception) -> str:
    """Print the error to standard error, once for each part. Return the part and its error as one line."""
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
