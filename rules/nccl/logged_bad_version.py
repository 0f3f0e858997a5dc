"""Checks a job's log for `known-bad-version`."""

from collections.abc import Iterator

from hostcheck.collectors.job_log.log import Log
from hostcheck.rules.finding import Finding, Unchecked
from hostcheck.rules.nccl.known_bad_version import answers_for, entries_in_force, in_use
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.logs.logged import NEEDS_INFO, LoggedHost, LoggedJob, together
from hostcheck.rules.views.releases.known_bad import Hit, hit_in_log, logged_releases


@in_use.also("nccl --log")
def logged(job: LoggedJob, log: Log, policy: Policy) -> Iterator[Finding | Unchecked]:
    hosts = [host for host in (*job.hosts, *job.strays) if logged_releases(host)]
    if not hosts:
        yield Unchecked((), "NCCL's release", NEEDS_INFO)
    model, entries = next((run.model for run in log.runs if run.model), None), entries_in_force(policy)
    # Lines without a host name come from the same ranks, and add nothing.
    named = {host.version for host in job.hosts}
    groups: dict[object, tuple[list[Hit], list[LoggedHost]]] = {}
    for host in hosts:
        if host not in job.hosts and host.version in named:
            continue
        releases = logged_releases(host)
        hits = [hit for entry in entries if (hit := hit_in_log(entry, host, releases, model))]
        key = tuple((hit.entry.id, hit.release.text, hit.reasons) for hit in hits)
        groups.setdefault(key, (hits, []))[1].append(host)
    for hits, members in groups.values():
        yield from answers_for(together(members), hits, policy)
