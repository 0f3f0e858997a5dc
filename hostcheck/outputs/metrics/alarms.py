"""Each alarm with its summary, jobs and links, from which Prometheus tells a source from its victims."""

from collections.abc import Iterator, Sequence

from hostcheck.outputs.metrics.series import Metric, Series
from hostcheck.rules.finding import Finding
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fleet.inventory import Inventory
from hostcheck.rules.views.fleet.symptoms import (
    MOST_AMPLIFICATION,
    SPREADS,
    HostConnections,
    Role,
    Spread,
    is_shared,
    place_of,
    spreads_suffered,
)
from hostcheck.rules.views.job.jobs import Jobs

ALARM = Metric("hostcheck_alarm_info", "A warning or a critical finding, with its summary and its jobs.")
LINK = Metric("hostcheck_alarm_link", "A source explains a victim that has the same link and no greater value.")
_LONGEST_SUMMARY, _MOST_JOBS = 300, 4


def devices_of(finding: Finding) -> tuple[str, ...]:
    """Return the values of a finding's label `device`. A job's id would make a new series for every job."""
    is_of_a_job = finding.subjects[:1] and finding.subjects[0] in finding.named("job", "process")
    return ("process",) if is_of_a_job else finding.labels or ("host",)


def alarm_series(hostname: str, findings: Sequence[Finding], views: Views) -> Iterator[Series]:
    """Yield the series of the alarms among these findings."""
    alarms = [finding for finding in findings if finding.is_alarm]
    if not alarms:
        return
    place = place_of(hostname, views[Inventory].jobs, views[Inventory].cables)
    running = [job.id for job in views[Jobs].all]
    for alarm in alarms:
        suffered = spreads_suffered(alarm, place, alarms)
        is_symptom = any(not spread.is_source(alarm) for spread in suffered)
        named = [job for job in running if job in alarm.subjects]
        jobs = ",".join((named or running)[:_MOST_JOBS]) or None
        for device in devices_of(alarm):
            labels = {"rule": alarm.rule, "scope": alarm.scope, "device": device}
            labels["cause"] = _shared_cause(alarm, place, suffered)
            role = "victim" if is_symptom else "source"
            summary = alarm.summary[:_LONGEST_SUMMARY]
            yield ALARM(1, **labels, severity=alarm.severity, role=role, summary=summary, job_id=jobs)
            if alarm.last_seen is None:  # An event that is only held neither causes nor suffers anything new.
                for role, link, value in _links(alarm, place, suffered):
                    yield LINK(value, **labels, role=role, link=link)


def _shared_cause(alarm: Finding, place: HostConnections, suffered: Sequence[Spread]) -> str | None:
    """Return the name that all hosts give to a fault of a job or of the network, or None if it is this host's."""
    if alarm.scope == "job" and len(jobs := set(place.jobs_of(alarm))) == 1:
        return f"{jobs.pop()} {alarm.rule}"
    return f"network {alarm.rule}" if is_shared(alarm, suffered) else None


def _links(alarm: Finding, place: HostConnections, suffered: Sequence[Spread]) -> Iterator[tuple[Role, str, float]]:
    """Yield each link with its role and value. A source that is itself a symptom is the last choice."""
    for number, spread in enumerate(SPREADS):
        # Peaks can be compared only within one rule.
        peak = alarm.peak if spread.sources == spread.victims else None
        role: Role
        if spread in suffered:
            role, value = "victim", (peak or 0) / MOST_AMPLIFICATION
        elif spread.is_source(alarm):
            likelihood = len(SPREADS) - number + 1 / (1 + spread.sources.index(alarm.rule))  # by the table's order
            role, value = "source", peak or (0 if suffered else likelihood)
        else:
            continue
        for link in spread.links(place, alarm, role):
            yield role, f"{spread.symptom}: {link}", round(value, 3)
