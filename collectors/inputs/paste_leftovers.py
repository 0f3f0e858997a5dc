"""Finds the lines of a paste that no parser read."""

import re
from collections.abc import Iterator
from itertools import groupby

from hostcheck.collectors.fact import Known
from hostcheck.collectors.inputs.paste_runs import ToolRun, tool_of
from hostcheck.collectors.inputs.tools import all_tools
from hostcheck.collectors.names import counted
from hostcheck.collectors.sources.account import Unread

_MOST_PASSAGES = 20
_EXCERPT = 60
_PROGRAMS = "|".join(sorted({re.escape(tool.command.split()[0]) for tool in all_tools()}))
# Rules and banners, what stands around an XML document, and a command line without its prompt.
_SAYS_NOTHING = re.compile(
    rf"[\W_]*$|==+[^=]+==+$|<\?xml|<!DOCTYPE"
    rf"|(?:[#%+] *)?(?:sudo +)?(?:/\S*/)?(?:{_PROGRAMS})(?: +-.*|(?: +\S+){{0,4}})$"
)


def not_understood(name: str, runs: list[ToolRun], strays: list[list[str]]) -> list[Unread]:
    """Return the passages of a paste that were not understood, longest first. `strays` are those outside any run."""
    passages = []
    for lines in (*strays, *(passage for run in runs for passage in _foreign_passages(run))):
        if telling := [line.strip() for line in lines if not _SAYS_NOTHING.match(line.strip())]:
            passages.append(telling)
    passages.sort(key=len, reverse=True)
    rest = [line for lines in passages[_MOST_PASSAGES:] for line in lines]
    unread = []
    for lines in filter(None, [*passages[:_MOST_PASSAGES], rest]):
        count = counted(len(lines), "line")
        unread.append(Unread(name, f"{count} not understood", " ".join(lines[0].split())[:_EXCERPT]))
    return unread


def _foreign_passages(run: ToolRun) -> Iterator[list[str]]:
    """Yield the passages in a run that another program printed, with no prompt in between."""
    lines = [line for line in run.lines if line.strip()]
    margin = min((len(line) - len(line.lstrip()) for line in lines), default=0)
    body = run.tool.paste.body or (r"\s" if run.tool.is_log else "")
    has_lost_indentation = re.match(body, " ") and not any(line[margin].isspace() for line in lines)
    if not body or (has_lost_indentation and not run.tool.is_log):
        yield _unused_end(run)
        return
    is_body = re.compile(body).match
    for is_own, group in groupby(lines[1:], lambda line: bool(is_body(line[margin:500]) or tool_of(line))):
        if not is_own:
            yield list(group)


def _unused_end(run: ToolRun) -> list[str]:
    """Return the paragraphs after a tool's last mark, if its parser gives the same without them."""
    last_mark = next((at for at in reversed(range(len(run.lines))) if tool_of(run.lines[at])), 0)
    blanks = [at for at in range(last_mark, len(run.lines)) if not run.lines[at].strip()]
    if not blanks or not any(map(str.strip, run.lines[blanks[0] :])):
        return []

    def parsed(lines: list[str]) -> object:
        return Known("\n".join(lines) + "\n", "").map(run.tool.parse).or_none()

    whole = parsed(run.lines)
    # Bisection: once the text is long enough to give the whole result, a longer one does too.
    low, high = 0, len(blanks)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if parsed(run.lines[: blanks[middle]]) == whole else (middle + 1, high)
    end = run.lines[blanks[low] :] if low < len(blanks) else []
    return [] if re.match(r"\s*Legend", "".join(end)) else end
