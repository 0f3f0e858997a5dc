"""Checks a fleet for `known-bad-version`: a release that does harm only in a job on hosts of different kinds."""

from collections.abc import Iterator

from hostcheck.collectors.job.versions import Release
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked
from hostcheck.rules.known_bad import is_among
from hostcheck.rules.nccl.known_bad_version import alarm_for, entries_in_force, in_use, note_for
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.hosts import hosts_about
from hostcheck.rules.views.fleet.shared_jobs import SharedJobs
from hostcheck.rules.views.releases.conditions import CONDITIONS
from hostcheck.rules.views.releases.known_bad import Hit

_MIXED = "mixed-hosts"


@in_use.also("compare")
def across_hosts(jobs: SharedJobs, policy: Policy) -> Iterator[Finding | Unchecked]:
    if not jobs.all:
        raise NotApplicable
    entries = [entry for entry in entries_in_force(policy) if list(entry.when) == [_MIXED]]
    for job in jobs.all:
        cpus = {report.facts.get("cpu_model") for report, _ in job.parts} - {None}
        gpus = {report.facts.get("gpu_id") for report, _ in job.parts} - {None}
        if len(cpus) < 2 and len(gpus) < 2:
            continue
        for entry in entries:
            for text, labels in job.hosts_by_value(entry.component).items():
                release = Release(text, str(job))
                if is_among(release.numbers, entry.releases):
                    hosts, hit = hosts_about([entry.id], labels), Hit(entry, release, (CONDITIONS[_MIXED].phrase,))
                    finding = alarm_for(hosts, hit) if entry.level == "alarm" else note_for(hosts, [hit])
                    yield finding._replace(refs=hosts.refs, scope="job")
