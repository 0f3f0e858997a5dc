"""The jobs that run on several hosts of a fleet."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostcheck.rules.inputs import view
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport

_SAME_MOMENT = 1800  # seconds. Later, the same address and port may be another job's


class SharedJob(NamedTuple):
    """One job, with each of its hosts and the releases that its ranks have there."""

    parts: list[tuple[HostReport, Mapping[str, str]]]

    def hosts_by_value(self, component: str) -> dict[str, list[str]]:
        """The commonest first. A host that does not show it is left out."""
        found: dict[str, list[str]] = {}
        for report, releases in self.parts:
            if component in releases:
                found.setdefault(releases[component], []).append(report.label)
        return dict(sorted(found.items(), key=lambda item: (-len(item[1]), item[0])))

    def __str__(self) -> str:
        report, releases = self.parts[0]
        kind, _, name = releases["id"].partition(":")
        return f"Slurm job {name}" if kind == "slurm" else f"the job of {kind} {name} on {report.label}"


class SharedJobs(NamedTuple):
    """Every job that more than one report shows."""

    all: list[SharedJob]


@view
def shared_jobs(fleet: Fleet) -> SharedJobs:
    by_key: dict[str, dict[str, tuple[HostReport, Mapping[str, str]]]] = {}
    for report in fleet.reports:
        for part in report.jobs:
            by_key.setdefault(part["key"], {}).setdefault(report.label, (report, part))
    found = (SharedJob(list(parts.values())) for parts in by_key.values())
    return SharedJobs([job for each in found for job in _at_one_time(each) if len(job.parts) > 1])


def _at_one_time(job: SharedJob) -> Iterator[SharedJob]:
    parts = job.parts
    if parts[0][1]["key"].startswith("slurm:"):
        yield job
        return
    while parts:
        since = max(report.time or 0 for report, _ in parts) - _SAME_MOMENT
        yield SharedJob([part for part in parts if (part[0].time or 0) >= since])
        parts = [part for part in parts if (part[0].time or 0) < since]
