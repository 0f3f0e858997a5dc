"""`hostcheck watch`: one interval as a screen, as a block of text, or as a line of JSON."""

import json
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from hostcheck.checking import Report
from hostcheck.collectors.names import fold
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.views.traffic.libraries import TRANSPORT_WORDS
from hostcheck.rules.views.traffic.rates import Interval, JobRates, RailRates

Line = list[tuple[str, str]]  # texts, each with one of the terminal's styles or with none

_STATE_STYLES = {"down": "critical", "pausing": "critical", "paused": "critical", "idle": "warning", "unknown": "dim"}
_STATE_WORDS = {"pausing": "pausing the switch", "unknown": "not counted"}
_BARS, _PLAIN_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_LONGEST_HISTORY, _LONGEST_NAME = 40, 16
_MOST_JOBS, _MOST_FINDINGS = 4, 3  # on a screen that is too short for all
_NOT_KNOWN = "-"


def as_json(report: Report, interval: Interval) -> str:
    def rounded(record: RailRates | JobRates) -> dict[str, Any]:
        return {
            name: round(value, 6) if isinstance(value, float) else value for name, value in record._asdict().items()
        }

    now = report.host.clock.now
    fields = {
        "host": report.hostname,
        "time": now and round(now, 2),
        "seconds": round(interval.seconds, 3),
        "rails": list(map(rounded, interval.rails)),
        "jobs": list(map(rounded, interval.jobs)),
        "findings": [
            {"rule": each.rule, "severity": each.severity, "summary": each.summary}
            for each in report.outcome.findings
            if each.is_alarm
        ],
    }
    return json.dumps(fields) + "\n"


def as_block(report: Report, interval: Interval) -> str:
    """Return one interval as plain text, with every row and no history."""
    lines = RatesLayout().lines(report, interval, width=0, height=10**6)
    return "".join(f"{paint(line, Screen())}\n" for line in lines) + "\n"


def paint(line: Line, screen: Screen) -> str:
    return "".join(screen.paint(printable(text), style) if style else printable(text) for text, style in line).rstrip()


class RatesLayout:
    """Lays out intervals, and remembers the rails' rates in the last ones."""

    def __init__(self, has_unicode: bool = True) -> None:
        self._bars = _BARS if has_unicode else _PLAIN_BARS
        self._past: dict[str, deque[RailRates]] = {}

    def remember(self, interval: Interval) -> None:
        self._past = {each.name: self._past.get(each.name, deque(maxlen=_LONGEST_HISTORY)) for each in interval.rails}
        for rail in interval.rails:
            self._past[rail.name].append(rail)

    def lines(self, report: Report, interval: Interval, width: int, height: int) -> list[Line]:
        """Return at most `height` lines. The history bars fill the width that the numbers leave free."""
        rails, jobs = interval.rails, interval.jobs
        findings = _finding_lines(report)
        room = height - 6  # beside the title, two headers and three empty lines
        kept = min(len(jobs), _MOST_JOBS) + min(len(findings), _MOST_FINDINGS)
        rail_lines = self._rail_lines(rails, width, max(2, room - kept))
        room -= len(rail_lines) - 1
        job_lines = _job_lines(report, jobs, max(1, room - min(len(findings), _MOST_FINDINGS)))
        room -= len(job_lines) - 1
        if len(findings) > max(1, room):
            shown = max(0, room - 1)
            findings[shown:] = [[(f"{len(findings) - shown} more findings: hostcheck run shows them", "warning")]]
        return [_title(report, interval), [], *rail_lines, [], *job_lines, [], *findings][:height]

    def _rail_lines(self, rails: Sequence[RailRates], width: int, most: int) -> list[Line]:
        if not rails:
            return [[("No rail was found. hostcheck topo shows the NICs and their roles.", "dim")]]
        names = min(_LONGEST_NAME, max(4, *(len(rail.name) for rail in rails)))
        gpus = max(3, *(len(_gpus(rail)) for rail in rails))

        def row(name: str, gpu: str, sent: str, received: str, *rest: str) -> str:
            return f"{name:{names}} {gpu:{gpus}} {sent} {received} " + "{:>6} {:>5} {:>6} {:7}".format(*rest)

        bare = len(row("", "", f"{'':8}", f"{'':8}", "", "", "", ""))
        span = min(_LONGEST_HISTORY, max(0, (width - bare) // 2 - 1))
        ways = (f"{title:>8}{'':{span + bool(span)}}" for title in ("OUT Gb/s", "IN Gb/s"))
        lines: list[Line] = [[(row("RAIL", "GPU", *ways, "PAUSED", "ECN/s", "RETX/s", ""), "bold")]]
        by_need = sorted(rails, key=lambda rail: list(_STATE_STYLES).index(rail.state) if rail.state != "ok" else 9)
        shown = by_need if len(rails) <= most else by_need[: most - 1]
        for rail in (rail for rail in rails if rail in shown):
            paused = max((each for each in (rail.paused_share, rail.pausing_share) if each is not None), default=None)
            text = row(
                rail.name[-names:],
                _gpus(rail),
                f"{_gbps(rail.sent_gbps):>8}{self._history(rail, 'sent_gbps', span)}",
                f"{_gbps(rail.received_gbps):>8}{self._history(rail, 'received_gbps', span)}",
                _NOT_KNOWN if paused is None else f"{paused:.1%}",
                _count(rail.ecn_marks_per_second),
                _count(rail.retransmissions_per_second),
                "" if rail.state in ("ok", "unknown") else rail.state.upper(),
            )
            lines.append([(text, _STATE_STYLES.get(rail.state, ""))])
        if rest := by_need[len(shown) :]:
            rates = [rail.gbps for rail in rest]
            low, high = _gbps(min(rates)), _gbps(max(rates))
            lines.append([(f"and {len(rest)} more, at {low} to {high} Gb/s", "dim")])
        return lines

    def _history(self, rail: RailRates, field: str, span: int) -> str:
        """Return the rail's history as bars. The newest is on the right, and a full bar is the line rate."""
        if not span:
            return ""
        rates = [getattr(each, field) for each in self._past.get(rail.name, ())][-span:]
        full = rail.line_gbps or max(filter(None, rates), default=1)
        bars = (" " if rate is None else self._bars[min(7, round(rate / full * 7))] for rate in rates)
        return f" {''.join(bars):>{span}}"


def _title(report: Report, interval: Interval) -> Line:
    now = report.host.clock.now
    clock = time.strftime("%H:%M:%S  ", time.localtime(now)) if now else ""
    troubles = list(_troubles(interval))
    is_busy = any(rail.gbps >= 0.01 for rail in interval.rails)
    calm = "no rail is down, paused or left idle" if is_busy else "no RDMA traffic"
    return [(f"{report.hostname}  {clock}", "bold"), ("; ".join(troubles), "warning") if troubles else (calm, "")]


def _troubles(interval: Interval) -> Iterator[str]:
    if on_tcp := [job.id for job in interval.jobs if job.transport == "socket"]:
        yield f"{on_tcp[0] if len(on_tcp) == 1 else f'{len(on_tcp)} jobs'} on TCP"
    for state in _STATE_STYLES:
        if names := [rail.name for rail in interval.rails if rail.state == state]:
            yield f"{fold(names)} {_STATE_WORDS.get(state, state)}"


def _job_lines(report: Report, jobs: Sequence[JobRates], most: int) -> list[Line]:
    missed = report.host.processes.missed
    unseen = "" if missed is None else f"({missed.origin}: {missed.why})"
    if not jobs:
        return [[(f"No job was found. {unseen}", "dim")]]
    names = min(44, max(3, *(len(job.id) for job in jobs)))
    header = f"{'JOB':{names}} {'RDMA Gb/s':>10} {'TCP Gb/s':>9}  TRANSPORT  "
    lines: list[Line] = [[(header, "bold"), (unseen, "dim")]]
    by_need = sorted(jobs, key=lambda job: (job.transport != "socket", job.transport == "none"))
    shown = by_need if len(jobs) <= most else by_need[: most - 1]
    for job in shown:
        rdma = _gbps(job.rdma_gbps)
        if job.shares_rails and job.rdma_gbps is not None:
            rdma = f"<{rdma}"
        name = job.id if len(job.id) <= names else f"{job.id[: names // 2 - 2]}..{job.id[-names // 2 :]}"
        way = TRANSPORT_WORDS.get(job.transport, job.transport)
        if len(job.libraries) > 1:
            way = ", ".join(f"{key} {TRANSPORT_WORDS.get(each, each)}" for key, each in job.libraries.items())
        text = f"{name:{names}} {rdma:>10} {_gbps(job.tcp_gbps):>9}  {way}"
        lines.append([(text, "critical" if job.transport == "socket" else "")])
    if len(shown) < len(jobs):
        lines.append([(f"and {len(jobs) - len(shown)} more", "dim")])
    return lines


def _finding_lines(report: Report) -> list[Line]:
    labels: dict[tuple[str, str], list[str]] = {}
    for finding in report.outcome.findings:
        if finding.is_alarm:
            labels.setdefault((finding.severity, finding.what), []).extend(finding.labels)
    lines: list[Line] = [
        [(f"{severity.upper():9}", severity), (f"{fold(names)}: {what}" if names else what, "")]
        for (severity, what), names in labels.items()
    ]
    is_whole = report.outcome.coverage == "full"
    return lines or [
        [("No alarm." if is_whole else "No alarm, but some checks could not run. hostcheck run lists them.", "dim")]
    ]


def _gpus(rail: RailRates) -> str:
    return fold(f"GPU{number}" for number in rail.gpus).removeprefix("GPU").strip("[]") or _NOT_KNOWN


def _gbps(rate: float | None) -> str:
    return _NOT_KNOWN if rate is None else f"{rate:.{2 if 0 < rate < 10 else 1}f}"


def _count(rate: float | None) -> str:
    if rate is None:
        return _NOT_KNOWN
    unit, scale = next(each for each in (("M", 1e6), ("k", 1e3), ("", 1)) if rate >= each[1] or not each[0])
    return f"{rate / scale:.{1 if 0 < rate / scale < 10 else 0}f}{unit}"
