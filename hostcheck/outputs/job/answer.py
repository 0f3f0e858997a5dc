"""The few lines that answer the question, and the state of each host. The text and the page share them."""

from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.libraries import LIBRARIES, TRANSFER_LIBRARIES
from hostcheck.collectors.names import counted, natural
from hostcheck.job.judging import JobReport
from hostcheck.rules.finding import Finding
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.units import byte_size
from hostcheck.rules.views.fleet.hosts import host_list
from hostcheck.rules.views.sampled.job import SeenRank
from hostcheck.rules.views.traffic.libraries import TRANSPORT_WORDS

_STATES = {"ended": "has ended", "unknown": "is in an unknown state"}
# The answer leads with the first of these that has an alarm.
_RULES_OF_A_JOB = (
    "job-failed",
    "nccl-init-failure",
    "nccl-job-hung",
    "job-stalled",
    "job-rendezvous-stuck",
    "job-straggler",
    "job-cpu-starved",
)


def _sentence(text: str) -> str:
    """Add a capital and a full stop. The name of a host or a program keeps its spelling."""
    first = text.partition(" ")[0]
    return (text[:1].upper() + text[1:] if first.isalpha() and first != "torchrun" else text).rstrip(".") + "."


def state_line(report: JobReport) -> str:
    """Return a sentence such as "Slurm job 4711 is stalled."."""
    ending = f" ({report.gathered.ending})" if report.gathered.ending else ""
    state = _STATES.get(report.state, f"is {report.state}")
    if report.state == "starting" and any(each.rule == "job-rendezvous-stuck" for each in report.outcome.findings):
        state = "is stuck at start-up"
    return _sentence(f"{report.title} {state}{ending}")


def _lead(report: JobReport) -> Finding | None:
    alarms = [finding for finding in report.outcome.findings if finding.is_alarm and finding.rule in _RULES_OF_A_JOB]
    return min(alarms, key=lambda finding: _RULES_OF_A_JOB.index(finding.rule), default=None)


def _with_its_hosts(finding: Finding) -> str:
    hosts = host_list(finding.at_fault("host"))
    return finding.what if hosts in finding.what else f"on {hosts}, {finding.what}"


def reasons(report: JobReport) -> list[str]:
    """Return the sentences that follow the state: what is wrong with the job, and the likeliest cause."""
    lines, lead = [], _lead(report)
    if lead and lead.label.endswith(str(report.job.subject())):
        lines.append(_with_its_hosts(lead))
    elif lead and lead.rule == "nccl-job-hung" and lead.at_fault("rank"):
        lines.append(f"{lead.label} {lead.what}")  # The ranks are the subject of this rule's sentences.
    elif lead:
        lines.append(lead.summary)
    elif report.why:
        lines.append(report.why)
    for cause in report.causes:
        followers = [*cause.echoes, *(finding for findings in cause.victims.values() for finding in findings)]
        where = f"{cause.host}: " if cause.host else ""
        if not lead:
            lines.append(f"the most serious fault is {'on ' if where else ''}{where}{cause.summary}")
            break
        if cause.rule != lead.rule and any(finding.rule == lead.rule for finding in followers):
            lines.append(f"the likely cause is {'on ' if where else ''}{where}{cause.summary}")
            break
    if not report.causes and report.state in ("running", "ended"):
        lines.append(
            "no fault was found" + (" in the parts that could be checked" if report.outcome.coverage != "full" else "")
        )
    return list(map(_sentence, lines))


def scope_line(report: JobReport) -> str:
    """Return a sentence that says what was looked at."""
    job = report.job
    seconds = max((sample.seconds for sample in job.samples.values()), default=0)
    if not job.samples:
        return ""
    hosts = f"{counted(len(job.samples), 'host')} ({host_list(job.samples)})"
    if report.gathered.ending:
        return f"Read the history of {hosts}."
    ranks = counted(sum(rank.sample.pid is not None for rank in report.ranks), "rank")
    return f"Sampled {ranks} on {hosts} for {seconds:g} s." if seconds else f"Read {ranks} in the reports of {hosts}."


class LibraryRow(NamedTuple):
    """The hosts on which one library of the job has one transport."""

    library: str
    transport: str
    hosts: list[str]
    tcp_bytes: int


def library_rows(report: JobReport) -> list[LibraryRow]:
    """Return a row for each library and transport that the hosts have seen."""
    rows: dict[tuple[str, str], LibraryRow] = {}
    for host, sample in report.job.samples.items():
        for each in (library for launch in sample.launches for library in launch.libraries):
            row = rows.setdefault(key := (each.library, each.transport), LibraryRow(*key, [], 0))
            if host not in row.hosts[-1:]:
                row.hosts.append(host)
            rows[key] = row._replace(tcp_bytes=row.tcp_bytes + (each.tcp_bytes or 0))
    return list(rows.values())


def traffic_line(report: JobReport) -> str:
    """Return a sentence for each library that is seen to send data between hosts."""
    names = {library.key: library.name for library in (*LIBRARIES, *TRANSFER_LIBRARIES)}
    sentences = []
    for row in library_rows(report):
        if row.library in names and row.transport in TRANSPORT_WORDS:
            moved = f", and has moved {byte_size(row.tcp_bytes)}" if row.transport == "socket" and row.tcp_bytes else ""
            way = TRANSPORT_WORDS[row.transport]
            sentences.append(f"{names[row.library]} uses {way} on {host_list(row.hosts)}{moved}.")
    return " ".join(sentences)


class HostRow(NamedTuple):
    name: str
    tone: str  # "critical" or "warning" for a cause, "missing" if it gave no answer, and otherwise "ok"
    remark: str
    ranks: Sequence[SeenRank]


def host_rows(report: JobReport) -> list[HostRow]:
    """Return a row for each host, with the causes and the silent hosts first."""
    job, rows = report.job, []
    ranks, causes = group_by(report.ranks, lambda rank: rank.host), group_by(report.causes, lambda cause: cause.host)
    victims = {host for cause in report.causes for host in cause.victims}
    absent = {**job.unstarted, **{host: f"no answer: {why}" for host, why in job.silent.items()}}
    for host in sorted({*job.samples, *absent, *ranks}, key=natural):
        tone, remark = "ok", "affected" if host in victims else "no alarm"
        if host in absent:
            tone, remark = "missing", absent[host]
        elif host in causes:
            tone, remark = causes[host][0].severity, f"cause: {', '.join(cause.rule for cause in causes[host])}"
        rows.append(HostRow(host, tone, remark, ranks.get(host, ())))
    return sorted(rows, key=lambda row: ("critical", "warning", "missing", "ok").index(row.tone))


def suspects(report: JobReport) -> set[str]:
    """Return the ids of the ranks that an alarm about the job blames."""
    alarms = (finding for finding in report.outcome.findings if finding.is_alarm and finding.rule in _RULES_OF_A_JOB)
    return {name for finding in alarms for name in finding.at_fault("rank", "process")}
