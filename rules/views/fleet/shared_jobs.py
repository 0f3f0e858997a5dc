"""The jobs that run on several hosts of a fleet."""

from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.rules.inputs import view
from hostcheck.rules.odd_ones import commonest_first, group_by
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport
from hostcheck.rules.views.job.model import Job, joined

_SAME_MOMENT = 1800  # seconds. Later, the same address and port may be another job's


class SharedJob(NamedTuple):
    """One job, with the report of each of its hosts and the part of the job that the report shows."""

    parts: list[tuple[HostReport, Job]]

    @property
    def job(self) -> Job:
        """The whole job, with the ranks of all its hosts."""
        return joined(part for _, part in self.parts)

    def hosts_by_value(self, component: str) -> dict[str, list[str]]:
        """Group its hosts by their release of a component, with the commonest release first."""
        releases = {report.label: report.job_releases[part.id].get(component) for report, part in self.parts}
        return commonest_first(dict(sorted(group_by(releases, releases.get).items())))

    def __str__(self) -> str:
        report, part = self.parts[0]
        kind, _, name = part.id.partition(":")
        return str(part) if kind == "slurm" else f"the job of {kind} {name} on {report.label}"


class SharedJobs(NamedTuple):
    """Every job that more than one report shows."""

    all: list[SharedJob]


@view
def shared_jobs(fleet: Fleet) -> SharedJobs:
    by_key: dict[str, dict[str, tuple[HostReport, Job]]] = {}
    for report in fleet.reports:
        for part in report.jobs:
            if part.key:
                by_key.setdefault(part.key, {}).setdefault(report.label, (report, part))
    found: list[SharedJob] = []
    for key, parts in by_key.items():
        everyone = list(parts.values())
        found += [SharedJob(everyone)] if key.startswith("slurm:") else _split_by_time(everyone)
    return SharedJobs([job for job in found if len(job.parts) > 1])


def _split_by_time(parts: list[tuple[HostReport, Job]]) -> Iterator[SharedJob]:
    while parts:
        since = max(report.time or 0 for report, _ in parts) - _SAME_MOMENT
        yield SharedJob([part for part in parts if (part[0].time or 0) >= since])
        parts = [part for part in parts if (part[0].time or 0) < since]
