"""Hardware events in the kernel log, as `dmesg`, the journal or syslog print it.

[  812.000001] NVRM: Xid (PCI:0000:13:00): 79, GPU has fallen off the bus.
Feb 14 15:01:47 gpu-01 kernel: nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 63 LTSSM Fault Up

The kernel also logs names that users choose, such as that of a program which crashed. So an event counts only at the
start of a message.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hostcheck.collectors.names import counted
from hostcheck.collectors.sources.tool import InPaste, Tool

EventKind = Literal[
    "xid",
    "sxid",
    "no-start",
    "off-bus",
    "aer",
    "link",
    "cable",
    "uncorrectable",
    "reset",
    "reset-failed",
    "needs-reset",
]

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_PREFIXES = (
    r"/?[\w./-]*(?:log|messages|dmesg)[\w.-]*:",  # grep's file name
    r"\d{1,9}[:-](?=[\[A-Z]|\d{4}-)",  # and its line number
    r"<\d{1,3}>(?:1 \S+ \S+ kernel - - -)?",  # the priority, and RFC 5424's header
    r"\d{1,3},\d+,\d+,[^; ]*;",  # /dev/kmsg
    r"[a-z]+ *:[a-z]+ *: ",  # dmesg -x
    r"(?:[\w.-]+: )?kern: +[a-z]+: \[[\w:.-]{20,40}\]:",  # talosctl dmesg
    r"\[[ \w.,:+<>-]{1,40}\]",  # seconds, a date, a difference or the caller
    rf"(?:\w{{2,3}} )?\d{{4}}[-/]\d\d[-/]\d\d[T ]{_TIME}(?:Z|[+-][\d:]+| (?:[A-Z]{{3,5}}|[+-]\d+)(?= \S+ kernel:))?",
    rf"\w{{2,5}}\.? +\d\d? (?:\d{{4}} )?{_TIME}",  # a month in any language
    r"\d{9,10}\.\d+",
    r"(?:[\w.-]+ )?(?:kern\.[a-z]+ )?kernel(?:\[\d*\])?:",
)
_PREFIX = rf"(?:(?:{'|'.join(_PREFIXES)})\s*){{0,6}}"
_PCI = r"(?P<device>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
_AMDGPU = rf"amdgpu {_PCI}: (?:amdgpu: )?(?:\{{\d+\}} ?)?"
# Each kind has a word that rules out most lines quickly, and the pattern of its message.
_MESSAGES: tuple[tuple[EventKind, str, str], ...] = (
    ("xid", "Xid", rf"NVRM: Xid \((?:PCI:)?{_PCI}[^)]{{0,30}}\): (?P<code>\d{{1,4}})\b,? ?(?P<detail>.*)"),
    ("sxid", "SXid", rf"nvidia-nvswitch\d*: SXid \(PCI:{_PCI}\): (?P<code>\d{{1,6}}), (?P<detail>(?:Non-f|F)atal,.*)"),
    ("no-start", "RmInit", rf"NVRM: GPU {_PCI}: (?P<detail>RmInitAdapter failed.*)"),
    ("off-bus", "NVRM", rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_PCI}.{{0,120}}?(?P<detail>fallen off the bus)"),
    ("needs-reset", "RESET_REQUIRED", r"NVRM: .{0,120}?(?P<detail>Reset required \[NV_ERR_RESET_REQUIRED\])"),
    (
        "uncorrectable",
        "uncorrectable hardware",
        rf"{_AMDGPU}(?:socket: \d+,? (?:die: \d+,? )?)?"
        r"(?P<detail>(?:[1-9]\d* (?:new )?)?uncorrectable hardware error.*)",
    ),
    ("reset-failed", "GPU reset", rf"{_AMDGPU}(?P<detail>GPU reset(?:\(\d+\) failed| end with ret = -).*)"),
    ("reset", "GPU reset", rf"{_AMDGPU}(?P<detail>GPU reset(?: begin|\(\d+\) succeeded).*)"),
    ("aer", "Bus Error", rf"[\w-]+ {_PCI}: (?:AER: )?PCIe Bus Error: severity=(?P<detail>.*)"),
    (
        "link",
        "Link ",
        rf"(?:mlx5_core|bnxt_en|ice|ionic) {_PCI}:? [\w.-]+: (?:NIC |Port: \d+ )?Link (?:is )?"
        r"(?P<detail>(?i:up|down)|ACTIVE)",
    ),
    ("link", "Cable", rf"mlx5_core {_PCI}: (?:\S+ \d+\): )?Port module event: .*?(?P<detail>Cable unplugged)"),
    (
        "cable",
        "Cable",
        rf"mlx5_core {_PCI}: (?:\S+ \d+\): )?Port module event\[error\]: .*?Cable error, (?P<detail>.*)",
    ),
)
WORDS = tuple(dict.fromkeys(word for _, word, _ in _MESSAGES))
_CRASH = r"\[\d+\]:? (?:segfault|general protection|trap )"
_EVENT_SIGN = r"NVRM: Xid|SXid \(PCI:[^)]*\):(?: \d+,)?(?: *$| (?:Non-f|F)atal)|PCIe Bus Error:|Cable error"
_EVENT_SIGN += r"|(?<!\b0 )(?<!\b0 new )uncorrectable hardware error|GPU reset\(\d+\) failed|\[NV_ERR_RESET_REQUIRED\]"
_KEPT_OF_EACH = 20


class KernelEvent(NamedTuple):
    """One hardware event in the kernel log. Its fields are stored in the state."""

    kind: EventKind
    device: str  # its PCI address, or empty if the message gives none
    code: int = 0
    uptime: float | None = None  # None where the log gives calendar times
    detail: str = ""

    @property
    def is_fatal(self) -> bool:
        """True if the message itself says that the event is fatal."""
        if self.kind == "xid":  # The last counts: a process's name comes before it.
            return re.findall(r"(\w+)\s+XC\d", self.detail)[-1:] == ["Fatal"] and not self._is_harmless_link_down
        return self.detail.startswith("Fatal") or "(Fatal)" in self.detail

    @property
    def _is_harmless_link_down(self) -> bool:
        """True for the two reasons of Xid 149 that NVIDIA's catalogue says to ignore, though they say "Fatal"."""
        words = re.findall(r"Link \d+ \(0x([0-9a-fA-F]{8})\b", self.detail)
        if self.code != 149 or not words:
            return False
        bits = int(words[-1], 16)
        is_link_down = bits & 0x3FF == 0x1C6 or bits & 0x7F == 0x11  # Drivers use one of two layouts.
        return is_link_down and bits >> 20 & 0x3F in (0x26, 0x28)

    @property
    def identity(self) -> tuple[object, ...]:
        """The fields that repeats of one event have in common."""
        return self.kind, self.device, self.code, self.is_fatal, self.detail[:5] if self.kind == "aer" else ""

    def __str__(self) -> str:
        name = {"xid": f"Xid {self.code}", "sxid": f"SXid {self.code}"}.get(self.kind, self.device)
        when = "" if self.uptime is None else f" at {self.uptime:.0f} s after boot"
        return f"{name}{when}: {self.detail}".removesuffix(": ").lstrip(": ")


def split_line(line: str) -> tuple[float | None, str]:
    """Return the seconds after boot, if the line has them, and the kernel's own message."""
    line = line.strip()
    prefix = re.match(_PREFIX, line[:300])
    end = prefix.end() if prefix else 0
    stamp = re.search(r"\[ *(\d{1,12}\.\d+)[ \]]", line[:end])
    return float(stamp[1]) if stamp else None, line[end:]


def parse_log(log: str) -> tuple[KernelEvent, ...]:
    """Return the log's hardware events, oldest first."""
    return tuple(event for event, _ in _events(log))


def event_lines(log: str) -> str:
    """Return only the lines of events, without the names of processes."""
    return "".join(f"{line}\n" for _, line in _events(log))


def _events(log: str) -> list[tuple[KernelEvent, str]]:
    """Return each event with its line. A flood of one event is cut to its last lines, so that it hides no other."""
    counts: Counter[object] = Counter()
    kept = []
    for line in reversed(list(_candidates(log))):
        line = re.sub(r"\bname=.*?(, |$)", "", line[:1000])
        if event := _event(line):
            counts[event.identity] += 1
            if counts[event.identity] <= _KEPT_OF_EACH:
                kept.append((event, line))
    return kept[::-1]


def _candidates(log: str) -> Iterator[str]:
    lines = log.split("\n")
    in_a_crash = False
    for number, line in enumerate(lines):
        # A file's name may hold line breaks, after which dmesg prints no time.
        if in_a_crash and (line[:1].isspace() or split_line(line)[1] == line):
            continue
        in_a_crash = "]" in line and re.search(_CRASH, line) is not None and split_line(line)[1] != line.strip()
        if "The NVIDIA GPU" in line:  # a message of three lines
            more = (split_line(each)[1] for each in lines[number + 1 : number + 5])
            line = " ".join([line, *(each for each in more if re.match(r"NVRM: (\(PCI ID|fallen)", each))])
        if any(word in line for word in WORDS):
            yield line


def _unread_events(log: str) -> list[str]:
    """Describe the event lines that could not be parsed, so that a wrapped or edited log does not look quiet."""
    lines = [line[:1000] for line in _candidates(log) if re.search(_EVENT_SIGN, line[:1000])]
    count = sum(not _event(line) and not re.search(_CRASH, line) for line in lines)
    return [f"{counted(count, 'line')} with a hardware event in a form that is not known"] if count else []


def _event(line: str) -> KernelEvent | None:
    uptime, message = split_line(line)
    for kind, word, pattern in _MESSAGES:
        if word in message and (match := re.match(pattern, message)):
            device = _address(match["device"]) if "device" in match.groupdict() else ""
            detail = re.sub(r"^pid=[^,]*,? ?", "", match["detail"]).strip(", ")[:200]
            return KernelEvent(kind, device, int(match.groupdict().get("code", 0)), uptime, detail)
    return None


def _address(logged: str) -> str:
    domain, _, rest = logged.lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}" + ("" if "." in rest else ".0")


def start_of_last_boot(lines: list[str]) -> int:
    """Return the line at which the last boot begins in a journal or syslog, or 0.

    In a log that is sorted newest first, a boot's first line comes last, and is not taken.
    """
    for number in reversed(range(len(lines) - 1)):
        line = lines[number]
        is_first = "kernel: " in line and "Linux version " in line and split_line(line)[1].startswith("Linux version ")
        if is_first and "kernel: " in lines[number + 1]:
            return number
    return 0


_HOST_NAME = r"(?m)^.{0,40}?[\d\]A-Z] ([\w.-]+) (?:kern\.[a-z]+ )?kernel:"
_FILE_NAME = rf"(?m)^({_PREFIXES[0]}|[\w.-]+(?=: kern: ))"  # or the node that talosctl names
DMESG = Tool(
    "dmesg",
    parse_log,
    mark=r"(?:<\d>)?\[<? *\d{1,8}\.\d{6}>?\][ \[]|\[[\w.]{1,5} [\w.]{2,6} +\d+ [\d:]{8} \d{4}\] |.{0,80}?\bkernel: "
    r"|(?:\S+ )?kern: +[a-z]+: \[|-- (?:Boot [0-9a-f]{32} --|Reboot --|(?:Logs begin|Journal begins) at )"
    r"|[a-z]+ *:[a-z]+ *: \[|\d{1,3},\d+,\d+,[^; ]*;|\[ *\+\d+\.\d{6}\] |\[\w{3} ?\d\d? \d\d:\d\d\] "
    r"|\[ *\d{1,8}\.\d{6} <"
    r"|(?:[a-z]+ *:[a-z]+ *: )?\d{4}-\d\d-\d\dT[\d:]{8},\d{6}[+-]"
    r"|.{0,120}?\b(?:NVRM: |amdgpu [0-9a-f:.]{12}: |SXid \(PCI|PCIe Bus Error: "
    r"|Port module event|mlx5_core \S+ \S+ Link )",
    paste=InPaste(adds_up=True, omissions=_unread_events),
    keep=event_lines,
    names={"host": _HOST_NAME},
    free_text=_FILE_NAME,
    is_prose=True,
    sos=("kernel/dmesg",),
    is_log=True,
)
EARLIER_BOOTS = Tool(
    "journalctl -k -b -1",
    parse_log,
    paste=InPaste(adds_up=True),
    keep=event_lines,
    names={"host": _HOST_NAME},
    free_text=_FILE_NAME,
    is_prose=True,
)
