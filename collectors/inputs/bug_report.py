"""Takes the tools' outputs and the host's files out of the log that `nvidia-bug-report.sh` writes.

A line of underscores begins a section. Its title is a command line, or `*** PATH` above a copy of that file.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hostcheck.collectors.inputs.bug_report_logs import kernel_logs
from hostcheck.collectors.inputs.paste_capture import Paste, one_output
from hostcheck.collectors.inputs.paste_runs import ToolRun, split_runs
from hostcheck.collectors.machine.tools.lspci import LSPCI
from hostcheck.collectors.sources.account import Unread

MAX_KEPT_LINES = 2_000_000
_START, _END = "Start of NVIDIA bug report log file", "End of NVIDIA bug report log file"
_LOG_SEARCH, _RING = "Scanning kernel log files for NVIDIA", "dmesg:"
_PROGRAMS = "lspci|nvidia-smi|ibstat|ibstatus|ibv_devinfo"
# Tidying has removed Markdown's "**", so only one of the three stars before a file's name is left.
_TITLE = re.compile(rf"\*+ /|/\S*bin/\S+(?: |$)|(?:{_PROGRAMS})(?: -|$)|Skipping |Running InfiniBand|{_END}")
_RULE = re.compile(r"_{20,}$")
_COMMAND = re.compile(
    r"(?:/\S*/)?(?:lspci\b|(?:ibstat|ibstatus|ibv_devinfo)(?: -v)?:?$"
    r"|nvidia-smi (?:-q|--query|-a|nvlink (?:-s|--status)|topo (?:-m|--matrix)):?$)|NVIDIA GPU Details|=+NVSMI LOG"
)
_FILE = re.compile(
    r"\*+ (/proc/(?:cmdline|cpuinfo|modules|driver/nvidia/(?:\./)?(?:version|params|gpus/[0-9a-f:]+\.\d/information)))$"
)
_CONFIG_DUMP = re.compile(r"[0-9a-f]{2,3}:(?: [0-9a-f]{2}){16}")


class _Section(NamedTuple):
    title: str
    lines: list[str]  # empty if no rule has a use for them


def is_bug_report(text: str) -> bool:
    return _START in text or _LOG_SEARCH in text


def read_bug_report(pieces: Iterable[str], name: str) -> tuple[Paste, str]:
    """Return the bug report, and the text around it. A damaged section is skipped. Raises ValueError."""
    around: list[str] = []
    sections = list(_sections(_report_lines(pieces, around)))
    unread = []
    if sections and not sections[0].title.startswith(_START):
        unread.append(Unread(name, "the start of the bug report, which is missing"))
    if sections and not sections[-1].title.startswith(_END):
        unread.append(
            Unread(name, "the rest of the bug report, which breaks off in the section", sections[-1].title[:60])
        )
        # Half a list of devices would pass for a smaller host. Only nvidia-smi says how many it has.
        if _COMMAND.match(sections[-1].title) and not sections[-1].title.endswith("--query"):
            sections.pop()
    files = dict(_files(sections))
    ring, search = (_lines_of(sections, title) for title in (_RING, _LOG_SEARCH))
    runs = [*_usable(_runs(sections), name, unread), *kernel_logs(ring, search, "/proc/driver/nvidia/version" in files)]
    unused = [title for title, _ in sections if not _is_wanted(title) and not title.startswith(_END)]
    aside = [Unread(name, f"{len(unused)} sections that no rule uses")] if unused else []
    hosts = {"kernel": set(files.get("/proc/sys/kernel/hostname", "").split())}
    refusal = "is a bug report with no lspci, nvidia-smi or kernel log in it"
    return Paste(name, runs, unread, aside, files, hosts, refusal), "\n".join(around)


def _report_lines(pieces: Iterable[str], around: list[str]) -> Iterator[str]:
    """Yield the report's lines without the label or indentation that a paste added. Other lines go to `around`."""
    margin, has_ended = None, False
    for piece in pieces:
        if margin is None:
            before, start, after = piece.partition(_START)
            before, _, margin = before.rpartition("\n") if start else ("", "", "")
            around.append(before)
            if start:
                piece = start + after
        for line in piece.removesuffix("\n").split("\n"):
            if has_ended:
                if _START in line:
                    raise ValueError("it holds several bug reports. Give one at a time")
                if len(around) > MAX_KEPT_LINES:
                    raise ValueError(f"over {MAX_KEPT_LINES:,} lines follow the bug report")
                around.append(line)
                continue
            line = "" if line.strip() == margin.strip() else line.removeprefix(margin).rstrip()
            has_ended = line.startswith(_END)
            yield line


def _sections(lines: Iterable[str]) -> Iterator[_Section]:
    section, is_wanted, is_log, kept = None, False, False, 0
    for line in lines:
        if _RULE.match(line):
            section = None
        elif line and (section is None or (not is_log and _TITLE.match(line)) or line.startswith(_END)):
            section, is_wanted, is_log = _Section(line, []), _is_wanted(line), line.startswith((_RING, _LOG_SEARCH))
            kept += 1
            yield section
        elif section and is_wanted and not _CONFIG_DUMP.match(line):
            section.lines.append(line)
            kept += 1
        if kept > MAX_KEPT_LINES:
            raise ValueError(f"the bug report is over the limit of {MAX_KEPT_LINES:,} lines of logs and outputs")


def _is_wanted(title: str) -> bool:
    return title.startswith((_START, _RING, _LOG_SEARCH)) or bool(_COMMAND.match(title) or _FILE.match(title))


def _lines_of(sections: list[_Section], title: str) -> list[str]:
    return [line for section in sections if section.title.startswith(title) for line in section.lines if line]


def _files(sections: list[_Section]) -> Iterator[tuple[str, str]]:
    for title, lines in sections:
        if file := _FILE.match(title):
            text = "\n".join(line for line in lines if not re.match(r"\*+ ls: ", line)).strip()
            yield from [(file[1].replace("/./", "/"), f"{text}\n")] if text else []
    for line in _lines_of(sections, _START):
        if uname := re.match(r"uname: Linux (\S+) (\S+)", line):
            yield "/proc/sys/kernel/hostname", uname[1]
            yield "/proc/sys/kernel/osrelease", uname[2]


def _runs(sections: list[_Section]) -> list[tuple[str, list[ToolRun], bool]]:
    """Return for each command its title, the runs in its output, and whether it printed anything."""
    commands = [section for section in sections if _COMMAND.match(section.title)]
    # The short listings add nothing to the longest.
    if any(re.search(r"lspci -\w*vv", title) and any(lines) for title, lines in commands):
        commands = [each for each in commands if not re.search(r"lspci(?: -n+)?$", each.title)]
    return [(title, split_runs("\n".join([title, *lines]))[0], any(lines)) for title, lines in commands]


def _usable(commands: list[tuple[str, list[ToolRun], bool]], name: str, unread: list[Unread]) -> Iterator[ToolRun]:
    for title, runs, has_output in commands:
        if has_output and not runs:
            unread.append(Unread(name, "a section that was not understood", title[:60]))
        for tool in dict.fromkeys(run.tool for run in runs):
            own = [run for run in runs if run.tool is tool]
            # A listing of one maker's devices ends before the last port's, and is not cut.
            end = "\n\n" if tool is LSPCI else "\n"
            try:
                one_output(tool, ["\n".join(run.lines) + end for run in own])
            except ValueError as error:
                unread.append(Unread(name, f"a section of the bug report: {error}"))
            else:
                yield from own
