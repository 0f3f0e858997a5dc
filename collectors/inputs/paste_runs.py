"""Divides a paste into the runs of tools that it holds."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from hostcheck.collectors.inputs.paste_documents import DOCUMENT_LINE
from hostcheck.collectors.inputs.tools import all_tools
from hostcheck.collectors.sources.tidying import tidy_line
from hostcheck.collectors.sources.tool import Tool

_PROMPT = re.compile(
    r"\s*(?:\([^()]*\) ?)?(?:\[?[\w.-]+@([\w.-]+)[^$#%]{0,200}[$#%]|(?:ba|z)?sh-[\d.]+[$#]|\$)(?:\s|$)"
)
# The host labels of pdsh, clush, srun --label, mpirun --tag-output and kubectl logs --prefix.
_HOST_PREFIX = re.compile(
    r" *(?:(?!kern: |nvidia-nvswitch)([\w.-]{1,253}):(?:[ \t]|$)|\[(\d+,\d+)\]<std\w+>: ?|\[(pod/[^\]]+)\] )"
)
# The host banners of dshbak and clush -b, which print equal outputs once.
_HOST_BANNER = re.compile(r"^-{15,16} *\n([\w.,\[\]-]+)(?: \(\d+\))? *\n-{15,16} *$", re.MULTILINE)
_MARKED = [tool for tool in all_tools() if tool.mark]
_MARKS = re.compile("|".join(f"({tool.mark})" for tool in _MARKED))
_TYPED = [tool for tool in all_tools() if tool.paste.command_line]
_DEVICE = r"(?:[0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|\w[\w.-]*(?<!\.)"  # a PCI address or a name
_COMMAND_LINES = re.compile(rf"\b(?:{'|'.join(f'({tool.paste.command_line})' for tool in _TYPED)})({_DEVICE})")
_DRAWINGS = re.compile("|".join(tool.mark for tool in _MARKED if tool.paste.is_drawing))
_HOSTS_SHOWN = 4
_LONGEST_HEADING = 8  # lines, when it is wrapped


class ToolRun(NamedTuple):
    """What one run of a tool printed."""

    tool: Tool[Any]
    lines: list[str]
    interface: str | None = None
    host: str | None = None  # as the last prompt named it


def without_host_labels(text: str) -> tuple[set[str], str]:
    """Return the host that the lines' labels name, if any, and the text without them.

    Raises ValueError if they name several.
    """
    refuse_several_hosts(_HOST_BANNER.findall(text))
    lines = _HOST_BANNER.sub("", text).split("\n")
    labels = [_HOST_PREFIX.match(line) for line in lines]
    hosts = {_host(label) for label in labels if label and _is_output(label.string[label.end() :])}
    refuse_several_hosts(hosts)
    return hosts, "\n".join(
        line[label.end() :] if label and _host(label) in hosts else line
        for line, label in zip(lines, labels, strict=True)
    )


def _host(label: re.Match[str]) -> str:
    return "".join(label.groups(""))


def _is_output(line: str) -> bool:
    return bool(tool_of(line) or DOCUMENT_LINE.match(line))


def refuse_several_hosts(names: Iterable[str]) -> None:
    hosts = sorted(set(names))
    if len(hosts) > 1:
        shown = ", ".join(hosts[:_HOSTS_SHOWN]) + (", ..." if len(hosts) > _HOSTS_SHOWN else "")
        raise ValueError(f"it holds the output of several hosts ({shown}). Give one host's at a time")


def split_runs(text: str) -> tuple[list[ToolRun], list[list[str]]]:
    """Return the runs, and the passages that belong to none."""
    splitter = _Splitter()
    for line in text.split("\n"):
        splitter.take(line)
    lookalikes = [
        run for run in splitter.runs if run.tool.paste.is_lookalike and run.tool.paste.is_lookalike(run.lines)
    ]
    skipped = set(map(id, lookalikes))
    return [run for run in splitter.runs if id(run) not in skipped], splitter.strays + [run.lines for run in lookalikes]


class _Splitter:
    def __init__(self) -> None:
        self.runs: list[ToolRun] = []
        self.strays: list[list[str]] = [[]]
        self._current: ToolRun | None = None
        self._asked: dict[Tool[Any], str] = {}
        self._seen_once: set[str] = set()
        self._host: str | None = None
        self._outer: Tool[Any] | None = None  # since the last prompt, a tool whose output holds those of others
        self._command_line = ""  # the last one, until it has printed something
        self._unmarked: list[str] = []  # where the lines since the last mark went
        self._unmarked_count = 0

    def take(self, raw: str) -> None:
        prompt, named = _PROMPT.match(raw), interfaces_named(raw)
        if prompt or named:
            self._begin_command(raw, prompt, named)
            return
        line = raw.rstrip() if "|" in raw and _DRAWINGS.match(raw.strip()[:500]) else tidy_line(raw)
        if line is None:
            return
        if tool := tool_of(line) or self._resumed_by(line):
            self._run_for(tool, line).lines.append(line)
            self._unmarked_count = 0
        else:
            is_taken = self._current and not self._current.tool.paste.only_marked
            self._unmarked = self._current.lines if self._current and is_taken else self.strays[-1]
            self._unmarked.append(line)
            self._unmarked_count += 1
        if line.strip():
            self._command_line = ""

    def _resumed_by(self, line: str) -> Tool[Any] | None:
        return self._outer if self._outer and re.match(self._outer.paste.resumes, line.strip()) else None

    def _begin_command(self, raw: str, prompt: re.Match[str] | None, named: dict[Tool[Any], str]) -> None:
        for silent, interface in interfaces_named(self._command_line).items():
            if prompt and silent.paste.may_be_empty:
                self.runs.append(ToolRun(silent, [], interface, self._host))
        self._current, self._asked, self._command_line, self._unmarked_count = None, named, raw, 0
        self._outer = None
        self._host = (prompt and prompt[1]) or self._host
        self.strays.append([])

    def _run_for(self, tool: Tool[Any], line: str) -> ToolRun:
        """Return the run that a marked line continues or begins."""
        current = self._current
        if tool.paste.resumes:
            self._outer = tool
        if current and current.tool is tool.paste.ends:
            tool = current.tool
        once = re.match(tool.paste.once, line.strip()) if tool.paste.once else None
        kind = once[0].strip("= ")[:4] if once else ""
        if not current or current.tool is not tool or kind in self._seen_once:
            heading = [] if once else self._take_heading(tool.paste.heading)
            current = self._current = ToolRun(tool, heading, self._asked.pop(tool, None), self._host)
            self._seen_once = set()
            self.runs.append(current)
            self.strays.append([])
        self._seen_once |= {kind} - {""}
        return current

    def _take_heading(self, sign: str) -> list[str]:
        for count in range(1, min(self._unmarked_count, _LONGEST_HEADING) + 1):
            if sign and sign in self._unmarked[-count]:
                heading = self._unmarked[-count:]
                del self._unmarked[-count:]
                return heading
        return []


def tool_of(line: str) -> Tool[Any] | None:
    match = _MARKS.match(line.strip()[:500])
    return _MARKED[match.lastindex - 1] if match and match.lastindex else None


def interfaces_named(line: str) -> dict[Tool[Any], str]:
    """Return the interface that a command line asks each tool about."""
    named: dict[Tool[Any], str] = {}
    for *commands, interface in _COMMAND_LINES.findall(line[:500]):
        named |= {tool: interface for tool, command in zip(_TYPED, commands, strict=True) if command}
    return named
