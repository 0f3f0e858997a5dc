"""Joins what a job's dumps say with each other, and with its log, by rank."""

from collections.abc import Iterator, Mapping, Sequence

from hostcheck.collectors.dumps.records import Dumps, Stack
from hostcheck.collectors.job_log.log import Log
from hostcheck.rules.finding import SEVERITIES, Finding, Named, Unchecked, info
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.views.dumps import collectives, ras, stacks
from hostcheck.rules.views.dumps.diagnosis import Diagnosis, in_words
from hostcheck.rules.views.logs.logged import LoggedJob
from hostcheck.rules.views.logs.placement import logged_launch, placed_by_nccl, ranks_as_subject


def hosts_of_ranks(log: Log, job: LoggedJob) -> dict[int, str]:
    """Return each rank's host, where the log or a stack's label shows it."""
    hosts = {stack.rank: stack.host for stack in log.dumps.stacks if stack.rank is not None and stack.host}
    hosts |= placed_by_nccl(job.hosts, max(log.dumps.recordings, default=0))[0]
    if log.attempts:
        hosts |= logged_launch(log.attempts[max(log.attempts)], job.hosts).hosts_by_rank
    return hosts


def as_finding(diagnosis: Diagnosis, hosts: Mapping[int, str]) -> Finding:
    """Return a finding whose subjects are the suspects and their hosts."""
    ranks = ranks_as_subject(diagnosis.ranks, map(hosts.get, diagnosis.ranks))
    label = "; ".join(filter(None, (ranks.label, in_words((), diagnosis.processes))))
    subject = Named(label, (*ranks.ids, *(f"pid:{pid}" for _, pid in diagnosis.processes)), "host")
    finding = info(subject, diagnosis.what, evidence=diagnosis.evidence, fix=diagnosis.fix, scope=diagnosis.scope)
    return finding._replace(severity=diagnosis.severity)


def with_dumps(log: Log, job: LoggedJob, logged: Finding | None, is_certain: bool = False) -> list[Finding]:
    """Return one finding for each cause of a hang that the dumps and the log's own finding show.

    The source that shows the most leads, and the others add evidence. `is_certain` says that the log has the cause.
    """
    hosts, numbers = hosts_of_ranks(log, job), _ranks_by_pid(log)
    answer = ras.diagnose(log.dumps.ras_reports)
    answers = [_with_ranks(answer, numbers)] if answer else []
    recorded = collectives.diagnose(log.dumps.recordings)
    # A process that is gone explains the calls that it missed. Its stack, if it is only stopped, looks like the rest.
    exact = [*(each for each in answers if each.severity == "critical"), *recorded, *answers]
    found = [as_finding(each, hosts) for each in dict.fromkeys(exact)]
    weaker = [logged] if logged else []
    if looked := stacks.diagnose(_numbered(log.dumps.stacks, numbers)):
        weaker.insert(0, as_finding(looked, hosts))
    if not (everything := [*found, *weaker]):
        return []
    lead = logged if logged and is_certain else max(everything, key=_tells)
    apart = [each for each in found if _is_another_cause(each, lead)]
    agreeing = [each for each in everything if each not in apart]
    evidence = dict.fromkeys(line for each in (lead, *agreeing) for line in each.evidence)
    # The log knows whether the wait ended in a timeout, and whether the job then recovered.
    severity = logged.severity if logged else max((each.severity for each in agreeing), key=SEVERITIES.index)
    return [lead._replace(severity=severity, evidence=tuple(evidence)), *apart]


def dumps_alone(log: Log, job: LoggedJob, has_failed: bool) -> Iterator[Finding | Unchecked]:
    """Judge the dumps of a job whose log shows no timeout. That ranks wait for one that has failed is only a note."""
    findings = with_dumps(log, job, None)
    for finding in findings:
        yield finding._replace(severity="info") if has_failed and finding.severity == "warning" else finding
    if not any(finding.is_alarm for finding in findings):
        yield from _gaps(log.dumps)


def _gaps(dumps: Dumps) -> Iterator[Unchecked]:
    """Say what keeps dumps that raise no alarm from showing that the job does not hang."""
    for report in dumps.ras_reports[-1:]:
        why = "RAS only counts launched calls, so it cannot show whether the network moves data"
        yield Unchecked((), report.origin, why if report.is_complete else "the RAS report is cut short")
    if dumps.stacks and not dumps.recordings:
        yield Unchecked((), dumps.stacks[0].origin, "stacks do not show whether the job makes progress")
    recordings = list(dumps.recordings.values())
    if recordings and not any(each.latest or each.counters for each in recordings):
        yield Unchecked((), recordings[0].origin, "the flight recorder is empty: set TORCH_FR_BUFFER_SIZE=2000")
    size = max((len(ranks) for each in recordings for ranks in each.members.values()), default=0)
    if absent := set(range(max(size, max(dumps.recordings, default=0)))) - dumps.recordings.keys():
        yield Unchecked((), recordings[0].origin, f"there is no flight-recorder dump of {in_words(absent)}")


def _tells(finding: Finding) -> tuple[bool, bool]:
    """Rank a finding by how much it tells. One that locates the cause comes first, and then the earlier source."""
    return bool(finding.subjects) or finding.scope == "network", finding.is_alarm


def _is_another_cause(finding: Finding, lead: Finding) -> bool:
    own, leading = set(finding.named("rank")), set(lead.named("rank"))
    return finding.is_alarm and bool(own and leading) and own.isdisjoint(leading)


def _ranks_by_pid(log: Log) -> dict[tuple[str | None, int], int]:
    """Return ranks by host and pid. A pid that only one rank of the job has is also there without its host."""
    known: dict[tuple[str | None, int], int] = {}
    for report in log.dumps.ras_reports:
        known |= {(process.host, process.pid): rank for process, rank in ras.global_ranks(report).items()}
    logged = {key: place for processes in log.processes.values() for key, place in processes.items()}
    job_size = max((size for size, _ in logged.values()), default=0)
    known |= {(host, int(pid)): rank for (host, pid), (size, rank) in logged.items() if size == job_size}
    job_size = max([job_size, *(report.gpus or 0 for report in log.dumps.ras_reports)])
    if len(set(known.values())) < job_size:  # Containers give out the same pids, so an unknown rank may have any.
        return known
    for pid, keys in group_by(list(known), lambda key: key[1]).items():
        if len({known[key] for key in keys}) == 1:
            known[None, pid] = known[keys[0]]
    return known


def _numbered(found: Sequence[Stack], numbers: Mapping[tuple[str | None, int], int]) -> list[Stack]:
    """Give each stack its rank. Where two files have one pid, the pid alone does not say which is which."""
    by_pid = group_by(found, lambda stack: stack.pid)
    unique = set()
    for pid, same in by_pid.items():
        if len({(stack.host, stack.origin) for stack in same}) == 1:
            unique.add(pid)
    numbered = []
    for stack in found:
        rank = stack.rank
        if rank is None and stack.pid is not None and stack.host:
            rank = numbers.get((stack.host, stack.pid))
        if rank is None and stack.pid in unique:
            rank = numbers.get((None, stack.pid))
        numbered.append(stack._replace(rank=rank))
    return numbered


def _with_ranks(diagnosis: Diagnosis, numbers: Mapping[tuple[str | None, int], int]) -> Diagnosis:
    ranks, processes = list(diagnosis.ranks), []
    for host, pid in diagnosis.processes:
        if (rank := numbers.get((host, pid), numbers.get((None, pid)))) is None:
            processes.append((host, pid))
        else:
            ranks.append(rank)
    return diagnosis._replace(ranks=tuple(sorted(ranks)), processes=tuple(processes))
