"""Draws tables with rich, which loads only here."""

import io
from collections.abc import Iterable, Sequence

from hostcheck.outputs.terminal import Screen, printable

Cell = str | tuple[str, str]  # text, or text and one of the terminal's styles
_STYLES = {
    "bold": "bold",
    "dim": "dim",
    "ok": "green",
    "info": "cyan",
    "warning": "bold yellow",
    "critical": "bold red",
}


def draw_table(header: Sequence[str], rows: Iterable[Sequence[Cell]], screen: Screen) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def text(cell: Cell) -> Text:
        content, style = (cell, "") if isinstance(cell, str) else cell
        return Text(printable(content), style=_STYLES.get(style, ""))

    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), show_header=any(header))
    for name in header:
        table.add_column(text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    drawn = io.StringIO()
    Console(file=drawn, width=screen.width, color_system="standard" if screen.has_colour else None).print(table)
    return "\n".join(line.rstrip() for line in drawn.getvalue().splitlines())
