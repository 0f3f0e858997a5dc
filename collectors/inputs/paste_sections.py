"""Divides a paste into the runs of tools that it holds."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hostcheck.collectors.inputs import paste_tools
from hostcheck.collectors.inputs.paste_tools import Tool, interfaces_named, tool_of
from hostcheck.collectors.sources.untidy import tidy_line

_PROMPT = re.compile(
    r"\s*(?:\([^()]*\) ?)?(?:\[?[\w.-]+@([\w.-]+)[^$#%]{0,200}[$#%]|(?:ba|z)?sh-[\d.]+[$#]|\$)(?:\s|$)"
)
# As pdsh, clush and srun --label; mpirun --tag-output; kubectl logs --prefix.
_HOST_PREFIX = re.compile(r" *(?:([\w.-]{1,253}):(?:[ \t]|$)|\[(\d+,\d+)\]<std\w+>: ?|\[(pod/[^\]]+)\] )")
# As dshbak and clush -b, which print equal outputs once.
_HOST_BANNER = re.compile(r"^-{15,16} *\n([\w.,\[\]-]+)(?: \(\d+\))? *\n-{15,16} *$", re.MULTILINE)
_DOCUMENT_END = re.compile(r'\s*(?:</(?:nvidia_smi_log|system|topology)>|\{?"(?:card\d+|links)":)')
_HOSTS_SHOWN = 4


class Section(NamedTuple):
    tool: Tool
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
    return bool(tool_of(line) or _DOCUMENT_END.match(line))


def refuse_several_hosts(names: Iterable[str]) -> None:
    hosts = sorted(set(names))
    if len(hosts) > 1:
        shown = ", ".join(hosts[:_HOSTS_SHOWN]) + (", ..." if len(hosts) > _HOSTS_SHOWN else "")
        raise ValueError(f"it holds the output of several hosts ({shown}). Give one host's at a time")


def split_sections(text: str) -> list[Section]:
    sections: list[Section] = []
    current: Section | None = None
    asked: dict[str, str] = {}
    seen_once: set[str] = set()
    host, previous = None, ""
    for raw in text.split("\n"):
        prompt, named = _PROMPT.match(raw), interfaces_named(raw)
        if prompt or named:
            if prompt and (interface := interfaces_named(previous).get(paste_tools.DCB_APP.file)):
                sections.append(Section(paste_tools.DCB_APP, [], interface, host))  # an empty table prints nothing
            current, asked, previous = None, named, raw
            host = (prompt and prompt[1]) or host
            continue
        if (line := tidy_line(raw)) is None:
            continue
        marked = tool = tool_of(line)
        if tool is paste_tools.ROCM_NUMA and current and current.tool is paste_tools.ROCM_TOPOLOGY:
            tool = current.tool  # --showtopo ends with the NUMA nodes
        if tool:
            once = re.match(tool.once, line.strip()) if tool.once else None
            kind = once[0].strip("= ")[:4] if once else ""
            if not current or current.tool is not tool or kind in seen_once:
                # A matrix with no affinity columns has a heading that could be another tool's.
                heading = [previous] if tool is paste_tools.MATRIX and not once and "GPU0" in previous else []
                current, seen_once = Section(tool, heading, asked.pop(tool.file, None), host), set()
                sections.append(current)
            seen_once |= {kind} - {""}
        if current and (marked or not current.tool.only_marked):
            current.lines.append(line)
        previous = line if line.strip() else previous
    return sections
