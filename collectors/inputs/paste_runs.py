"""Divides a paste into the runs of tools that it holds."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from hostcheck.collectors.inputs.paste_documents import DOCUMENT_LINE
from hostcheck.collectors.inputs.tools import all_tools
from hostcheck.collectors.sources.tool import Tool
from hostcheck.collectors.sources.untidy import tidy_line

_PROMPT = re.compile(
    r"\s*(?:\([^()]*\) ?)?(?:\[?[\w.-]+@([\w.-]+)[^$#%]{0,200}[$#%]|(?:ba|z)?sh-[\d.]+[$#]|\$)(?:\s|$)"
)
# As pdsh, clush and srun --label; mpirun --tag-output; kubectl logs --prefix.
_HOST_PREFIX = re.compile(r" *(?:([\w.-]{1,253}):(?:[ \t]|$)|\[(\d+,\d+)\]<std\w+>: ?|\[(pod/[^\]]+)\] )")
# As dshbak and clush -b, which print equal outputs once.
_HOST_BANNER = re.compile(r"^-{15,16} *\n([\w.,\[\]-]+)(?: \(\d+\))? *\n-{15,16} *$", re.MULTILINE)
_MARKED = [tool for tool in all_tools() if tool.mark]
_MARKS = re.compile("|".join(f"({tool.mark})" for tool in _MARKED))
_TYPED = [tool for tool in all_tools() if tool.paste.command_line]
_COMMAND_LINES = re.compile(rf"\b(?:{'|'.join(f'({tool.paste.command_line})' for tool in _TYPED)})(\w[\w.-]*(?<!\.))")
_HOSTS_SHOWN = 4


class Run(NamedTuple):
    """What one run of a tool printed."""

    tool: Tool[Any]
    lines: list[str]
    interface: str | None = None
    host: str | None = None  # as the last prompt named it


def without_host_labels(text: str) -> str:
    """Raises ValueError if the labels are those of several hosts."""
    refuse_several_hosts(_HOST_BANNER.findall(text))
    lines = text.split("\n")
    labels = [_HOST_PREFIX.match(line) for line in lines]
    hosts = {_host(label) for label in labels if label and _is_output(label.string[label.end() :])}
    refuse_several_hosts(hosts)
    return "\n".join(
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


def split_runs(text: str) -> list[Run]:
    runs: list[Run] = []
    current: Run | None = None
    asked: dict[Tool[Any], str] = {}
    seen_once: set[str] = set()
    host, previous = None, ""
    for raw in text.split("\n"):
        prompt, named = _PROMPT.match(raw), _interfaces_named(raw)
        if prompt or named:
            for silent, interface in _interfaces_named(previous).items():
                if prompt and silent.paste.may_be_empty:
                    runs.append(Run(silent, [], interface, host))
            current, asked, previous = None, named, raw
            host = (prompt and prompt[1]) or host
            continue
        if (line := tidy_line(raw)) is None:
            continue
        marked = tool = tool_of(line)
        if tool and current and current.tool is tool.paste.ends:
            tool = current.tool
        if tool:
            once = re.match(tool.paste.once, line.strip()) if tool.paste.once else None
            kind = once[0].strip("= ")[:4] if once else ""
            if not current or current.tool is not tool or kind in seen_once:
                heading = [previous] if tool.paste.heading and not once and tool.paste.heading in previous else []
                current, seen_once = Run(tool, heading, asked.pop(tool, None), host), set()
                runs.append(current)
            seen_once |= {kind} - {""}
        if current and (marked or not current.tool.paste.only_marked):
            current.lines.append(line)
        previous = line if line.strip() else previous
    return runs


def tool_of(line: str) -> Tool[Any] | None:
    match = _MARKS.match(line.strip()[:500])
    return _MARKED[match.lastindex - 1] if match and match.lastindex else None


def _interfaces_named(line: str) -> dict[Tool[Any], str]:
    """The interface that a command line asks each tool about."""
    named: dict[Tool[Any], str] = {}
    for *commands, interface in _COMMAND_LINES.findall(line[:500]):
        named |= {tool: interface for tool, command in zip(_TYPED, commands, strict=True) if command}
    return named
