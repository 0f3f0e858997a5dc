"""Builds HTML in which every text is escaped unless this module made it."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from hostcheck.outputs.terminal import printable


class Html(str):
    """Markup that is already safe."""


Content: TypeAlias = "str | int | Iterable[Content] | None"


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str | int):
        return Html(escape(printable(str(content))))
    return Html("".join(map(join, content or ())))


def tag(name: str, *content: Content, css: str = "", **attributes: str) -> Html:
    given = "".join(f' {key}="{join(value)}"' for key, value in {"class": css, **attributes}.items() if value)
    end = "\n" if name in _ON_OWN_LINE else ""
    return Html(f"<{name}{given}>{join(content)}</{name}>{end}")


_ON_OWN_LINE = {"article", "details", "div", "h1", "h2", "h3", "header", "li", "p", "section", "tr"}


def table(headings: Iterable[Content], rows: Iterable[Iterable[Content]], css: str = "") -> Html:
    """The first cell of a row is its heading. A wide table scrolls by itself."""

    def row(cells: Iterable[Content]) -> Html:
        first, *others = cells
        return tag("tr", tag("th", first, scope="row"), (tag("td", cell) for cell in others))

    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    return tag("div", tag("table", head, tag("tbody", map(row, rows)), css=css), css="scroll")


def section(title: str, *content: Content) -> Html:
    """Nothing, if it would be empty."""
    body = join(content)
    return tag("section", tag("h2", title), body) if body else body


def folded(summary: Content, *content: Content, is_open: bool = False) -> Html:
    return tag("details", tag("summary", summary), content, open="open" if is_open else "")
