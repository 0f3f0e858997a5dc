"""Reads what each host said about a job, and picks out the job that was asked for."""

import json
import sys
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, get_args

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.fleet.stored_report import host_report, open_report
from hostcheck.job.codec import decode_sample
from hostcheck.rules.finding import Finding, Scope, refs_named
from hostcheck.rules.views.fleet.hosts import HostReport, host_list
from hostcheck.rules.views.sampled.samples import HostSample, LaunchSample, RankSample
from hostcheck.state.episodes import Episode, decode_episode

_NO_STACKS = "a report of `run` holds none"
_LONG_AGO = 1e9  # seconds. A report does not say how old a rank is
_MOST_LISTED = 10


class Answer(NamedTuple):
    """What one host said."""

    report: HostReport  # after a job has ended, its findings are the episodes of that time
    sample: HostSample
    is_sampled: bool  # False if the sample only lists the ranks of a report
    passed: tuple[str, ...]  # rules
    text: str  # the answer as JSON, which is far smaller than its objects


def read_answer(document: Any, source: str, host: str | None = None) -> Answer:
    """Read an agent's answer or a host's report. `host` is the name by which it was reached. Raises InputError."""
    document = open_report(document)
    if host:
        document["host"] = host
    report = host_report(document, source)
    try:
        sample = decode_sample(document["sample"]) if "sample" in document else _sample_of(report)
        if "episodes" in document:
            report = report._replace(findings=tuple(_as_finding(decode_episode(each)) for each in document["episodes"]))
    except BAD_JSON as error:
        raise InputError(f"its sample is damaged ({error})") from None
    passed = tuple(sys.intern(check["rule"]) for check in document["checks"] if check["result"] == "pass")
    return Answer(report, sample, "sample" in document, passed, json.dumps(document, separators=(",", ":")))


def _sample_of(report: HostReport) -> HostSample:
    launches = []
    for job in report.jobs:
        for launch in job.launches:
            ranks = [
                RankSample(each.number, each.pid, each.gpu, _LONG_AGO, why_no_stack=_NO_STACKS) for each in launch.ranks
            ]
            launches += [LaunchSample(job.id, None, launch.key, launch.size, tuple(ranks))] if ranks else []
    return HostSample(0, tuple(launches), why_incomplete="a host's report does not list launchers")


def _as_finding(episode: Episode) -> Finding:
    return Finding(
        severity=episode.severity,
        label="",
        what=episode.summary,
        refs=refs_named(episode.subjects),
        evidence=episode.evidence,
        advice="Run `hostcheck run` on that host to see whether the fault still stands, and how to fix it.",
        scope=next((scope for scope in get_args(Scope) if scope == episode.scope), "node"),
        rule=episode.rule,
        peak=episode.peak,
        first_seen=episode.start,
        last_seen=episode.end,
    )


def is_named(names: Collection[str], job: str, slurm_id: int | None) -> bool:
    """True if a job on a host is one of these. Newer releases of Slurm give its cgroup another name than its number."""
    return job in names or (job.startswith("slurm:") and f"slurm:{slurm_id}" in names)


def choose_job(samples: Mapping[str, HostSample], names: Collection[str]) -> tuple[str | None, dict[str, HostSample]]:
    """Return a job's id and its part of each sample. With no name, it is the job that is on the most hosts."""
    jobs: dict[object, dict[str, set[str]]] = {}  # by what a job's hosts share, its ids on each of them
    for host, sample in samples.items():
        for job, identity in _identities(host, sample, names).items():
            jobs.setdefault(identity, {}).setdefault(host, set()).add(job)
    if names:
        found = [ids for identity, ids in jobs.items() if identity == "named" or _has_pid(ids, samples, names)]
    else:
        most = max(map(len, jobs.values()), default=0)
        found = [ids for ids in jobs.values() if len(ids) == most]
    if len(found) > 1:
        listed = "; ".join(f"{_id_of(ids)} on {host_list(ids)}" for ids in found[:_MOST_LISTED])
        raise InputError(f"{len(found)} jobs run there, so name one of them: {listed}")
    ids = found[0] if found else {}
    parts = {host: _part_of(sample, ids.get(host, ())) for host, sample in samples.items()}
    return _id_of(ids) if ids else None, parts


def _identities(host: str, sample: HostSample, names: Collection[str]) -> dict[str, object]:
    """Return for each job on a host something that is the same on its other hosts."""
    found: dict[str, object] = {meeting.job: "launchers" for meeting in sample.meetings}
    for launch in sample.launches:
        spans_hosts = (launch.size or 0) > len(launch.ranks)
        found[launch.job] = launch.key or (launch.size if spans_hosts else (host, launch.job))
    numbers = {each.job: each.slurm_id for each in sample.meetings}
    numbers |= {each.job: each.slurm_id for each in sample.launches}
    for job, slurm_id in numbers.items():
        if not job.startswith("pid:") and is_named(names, job, slurm_id):
            found[job] = "named"
        elif job.startswith("slurm:"):
            found[job] = job
    return found


def _has_pid(ids: Mapping[str, set[str]], samples: Mapping[str, HostSample], names: Collection[str]) -> bool:
    for host, jobs in ids.items():
        part = _part_of(samples[host], jobs)
        pids = [rank.pid for launch in part.launches for rank in launch.ranks] + [each.pid for each in part.meetings]
        if any(f"pid:{pid}" in names for pid in pids):
            return True
    return False


def _id_of(ids: Mapping[str, set[str]]) -> str:
    return min(next(iter(ids.values())))


def _part_of(sample: HostSample, jobs: Collection[str]) -> HostSample:
    return sample._replace(
        launches=tuple(launch for launch in sample.launches if launch.job in jobs),
        meetings=tuple(meeting for meeting in sample.meetings if meeting.job in jobs),
    )
