"""Reads what each host said about a job, and picks out the job that was asked for."""

import json
import sys
from collections.abc import Collection, Iterable, Mapping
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
            if ranks:
                launches.append(LaunchSample(job.id, None, launch.key, launch.size, tuple(ranks)))
    return HostSample(0, tuple(launches), why_incomplete="a host's report does not list launchers")


def _as_finding(episode: Episode) -> Finding:
    return Finding(
        severity=episode.severity,
        label="",
        what=episode.summary,
        refs=refs_named(episode.subjects),
        evidence=episode.evidence,
        advice="Run `hostcheck run` on that host to see whether the fault is still there, and how to fix it.",
        scope=next((scope for scope in get_args(Scope) if scope == episode.scope), "node"),
        rule=episode.rule,
        peak=episode.peak,
        first_seen=episode.start,
        last_seen=episode.end,
    )


def names_of_job(job: str, slurm_id: int | None, pids: Iterable[int | None]) -> set[str]:
    """Return all the names by which a user may ask for a job on one host."""
    # Newer releases of Slurm give a job's cgroup another name than its number.
    number = [f"slurm:{slurm_id}"] if job.startswith("slurm:") else []
    return {job, *number, *(f"pid:{pid}" for pid in pids)}


def choose_job(samples: Mapping[str, HostSample], names: Collection[str]) -> tuple[str | None, dict[str, HostSample]]:
    """Return a job's id and its part of each sample. With no name, it is the job that is on the most hosts."""
    jobs: dict[object, dict[str, set[str]]] = {}  # by what a job's hosts share, its ids on each of them
    named: dict[object, None] = {}
    for host, sample in samples.items():
        for job, (identity, own_names) in _jobs_on(host, sample).items():
            jobs.setdefault(identity, {}).setdefault(host, set()).add(job)
            if not own_names.isdisjoint(names):
                named[identity] = None
    most = max(map(len, jobs.values()), default=0)
    found = [jobs[identity] for identity in named] if names else [ids for ids in jobs.values() if len(ids) == most]
    # A workload's pods may form several launches, but one pid may belong to different jobs on different hosts.
    if len(found) > 1 and all(name.startswith("pid:") for name in names):
        listed = "; ".join(f"{_id_of(ids)} on {host_list(ids)}" for ids in found[:_MOST_LISTED])
        raise InputError(f"{len(found)} jobs run there, so name one of them: {listed}")
    chosen: dict[str, set[str]] = {}
    for ids in found:
        for host, own in ids.items():
            chosen.setdefault(host, set()).update(own)
    parts = {host: _part_of(sample, chosen.get(host, ())) for host, sample in samples.items()}
    return _id_of(chosen) if chosen else None, parts


def _jobs_on(host: str, sample: HostSample) -> dict[str, tuple[object, set[str]]]:
    """Return for each job on a host something that is the same on its other hosts, and its names."""
    found: dict[str, tuple[object, set[str]]] = {}

    def add(job: str, identity: object, names: set[str]) -> None:
        found[job] = job if job.startswith("slurm:") else identity, names.union(found[job][1] if job in found else ())

    for meeting in sample.meetings:
        add(meeting.job, "launchers", names_of_job(meeting.job, meeting.slurm_id, [meeting.pid]))
    for launch in sample.launches:
        spans_hosts = (launch.size or 0) > len(launch.ranks)
        identity = launch.key or (launch.size if spans_hosts else (host, launch.job))
        add(launch.job, identity, names_of_job(launch.job, launch.slurm_id, [rank.pid for rank in launch.ranks]))
    return found


def _id_of(ids: Mapping[str, set[str]]) -> str:
    return min(next(iter(ids.values())))


def _part_of(sample: HostSample, jobs: Collection[str]) -> HostSample:
    return sample._replace(
        launches=tuple(launch for launch in sample.launches if launch.job in jobs),
        meetings=tuple(meeting for meeting in sample.meetings if meeting.job in jobs),
    )
