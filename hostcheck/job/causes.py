"""Hands the findings about a whole job to its hosts, so that they are joined with the hosts' own alarms into causes."""

from collections.abc import Sequence

from hostcheck.fleet.stored_report import host_report
from hostcheck.rules.finding import LOCAL_REASON, SEVERITIES, Finding, Ref
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.cabling import LeafGroups
from hostcheck.rules.views.fleet.causes import RootCause, find_causes
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport
from hostcheck.rules.views.fleet.symptoms import STOPPED
from hostcheck.rules.views.sampled.job import SampledJob


def causes_of(job: SampledJob, active: set[str], alarms: Sequence[Finding], time: float) -> list[RootCause]:
    """Return the causes of the job's alarms and of its hosts' own, the gravest first.

    `active` are the hosts on which the job has processes.
    """
    by_host = {host: list(report.findings) for host, report in job.reports.items()}
    without_host = []
    for finding in alarms:
        sources = finding.at_fault("host")
        for host in sources:
            by_host.setdefault(host, []).append(_as_source(finding, host, job))
        victims = active.difference(sources) if finding.rule in STOPPED else set()
        symptom = finding._replace(refs=tuple(ref for ref in finding.refs if ref.type == "job"))
        for host in sorted(victims):
            by_host.setdefault(host, []).append(symptom)
        if not sources and not victims:
            without_host.append(finding)
    fleet = Fleet([_in_one_job(job, host, time) for host in by_host])
    causes = find_causes(fleet, by_host, Views(fleet, Policy())[LeafGroups])
    for place, cause in enumerate(causes):  # A straggler slows the other hosts, though they have no alarm.
        if cause.rule == "job-straggler":
            causes[place] = cause._replace(victims=dict.fromkeys(sorted(active - {cause.host}), cause.findings))
    for each in without_host:
        causes.append(RootCause(each.rule, None, each.severity, each.subjects, each.summary, each.advice, (each,), {}))
    return sorted(causes, key=lambda cause: -SEVERITIES.index(cause.severity))


def _as_source(finding: Finding, host: str, job: SampledJob) -> Finding:
    """Return a finding with only the ranks that are on this host."""
    refs = finding.refs
    if len(finding.at_fault("host")) > 1 and host in job.samples:
        here = {f"rank:{rank.number}" for launch in job.samples[host].launches for rank in launch.ranks}
        if here:
            refs = tuple(ref for ref in refs if ref.type == "job" or ref.name in here)
    return finding._replace(refs=(*refs, Ref("topic", LOCAL_REASON, affected=True)))


def _in_one_job(job: SampledJob, host: str, time: float) -> HostReport:
    """Return a host's report with this job as its only one. A host that gave no answer gets an empty report."""
    report = job.reports.get(host) or host_report({"host": host, "checks": [], "findings": []}, host)
    return report._replace(label=host, time=time, job_releases={job.id: {"id": job.id, "key": job.id}})
