"""Text for people: harmless whatever the host put in it, and coloured only on a terminal."""

import contextlib
import os
import sys
import textwrap
from typing import NamedTuple

_CODES = {"bold": "1", "dim": "2", "ok": "1;32", "info": "36", "warning": "1;33", "critical": "1;31"}


def printable(text: str) -> str:
    """Control characters, which could drive a terminal or forge a line, are spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def export_line(name: str, value: str) -> str:
    """Always quoted: zsh would expand a value that begins with `=`."""
    return f"export {name}='" + printable(value).replace("'", "'\\''") + "'"


def complain(message: str) -> None:
    with contextlib.suppress(OSError):  # A log on a full disk must not cost the verdict.
        print(f"hostcheck: {printable(message)}", file=sys.stderr)


class Screen(NamedTuple):
    width: int = 100
    has_colour: bool = False

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.has_colour else text

    def wrap(self, text: str, lead: str = "") -> str:
        """A paragraph, with `lead` before its first line and the rest aligned below it."""
        return textwrap.fill(
            printable(text),
            self.width,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_long_words=False,
            break_on_hyphens=False,
        )


def screen_for(output: str | None = None) -> Screen:
    """That of standard output, unless the result goes to a file."""
    if output not in (None, "-") or not sys.stdout.isatty():
        return Screen()
    columns = os.get_terminal_size(sys.stdout.fileno()).columns or 100
    return Screen(max(40, min(columns, 120)), not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")
