"""What `hostcheck job` does on each of a job's hosts."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Collection, Iterable
from typing import Any

from hostcheck.checking import judge_with_state
from hostcheck.collectors.host import SECTIONS, Host, collect
from hostcheck.collectors.machine.system import read_clock
from hostcheck.commands.target import Target
from hostcheck.job.answers import names_of_job
from hostcheck.job.codec import encode
from hostcheck.job.sampling import LaunchWatcher
from hostcheck.outputs.report.json import report_fields
from hostcheck.outputs.terminal import complain
from hostcheck.probe.protocol import MARK
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.progress.meetings import Meeting
from hostcheck.rules.views.sampled.samples import HostSample
from hostcheck.state.episodes import encode_episode
from hostcheck.state.memory import MANUAL
from hostcheck.state.moment import moment_of
from hostcheck.state.store import store_of_host

_MOST_LAUNCHES = 16
_NEEDED_FIELDS = ("schema", "version", "host", "time", "findings", "checks", "coverage", "not_seen", "inventory")


def answer(names: Collection[str], seconds: float, asks_ras: bool, period: str | None) -> None:
    """Print this host's part as one marked line, which a login banner cannot be taken for."""
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    local = LocalHost(None)
    document = local.past(names, *map(float, period.split(","))) if period else local.sample(names, seconds, asks_ras)
    print(MARK + json.dumps(document, separators=(",", ":")), flush=True)


def _end_with_the_caller() -> None:
    """Exit when the caller closes standard input.

    The caller writes to standard input for as long as it waits. A long sample must not outlive it.
    """
    with contextlib.suppress(OSError):
        if os.read(0, 1024):
            while os.read(0, 1024):
                pass
            os._exit(0)


class LocalHost:
    """This host, read once. Its state is read and never written."""

    def __init__(self, config: str | None) -> None:
        self._target = Target(None, config)
        self._host = collect(self._target.source, needs_gpu=False)
        self._views = Views(self._host, self._target.config.policy, History(), Viewpoint())
        self._target.store = store_of_host(self._target.source, complain)  # The timer's state is the one that counts.
        self.name = self._host.system.hostname.assuming("localhost")

    def job_ids(self) -> list[str]:
        """Return the ids of the jobs that have ranks or waiting launchers here."""
        ids = [_slurm_name(job.id, job.slurm_id) for job in self._views[Jobs].all]
        ids += [_slurm_name(meeting.job, meeting.slurm_id) for meeting in self._views.known(Meeting)]
        return list(dict.fromkeys(ids))

    def sample(self, names: Collection[str], seconds: float, asks_ras: bool) -> dict[str, Any]:
        """Watch these jobs, or all, and return the host's report with the sample."""
        source, earlier = self._target.source, self._host
        jobs = [job for job in self._views[Jobs].all if _is_asked(names, job.id, job.slurm_id, job.members)]
        launches = [launch for job in jobs for launch in job.launches or (job,)]
        watchers = [LaunchWatcher(each, earlier, source, seconds, asks_ras) for each in launches[:_MOST_LAUNCHES]]
        if not watchers:
            time.sleep(seconds)  # The host's own counters are judged too.
        for watcher in watchers:
            watcher.finish()
        source.renew()
        lasting = [name for name, section in SECTIONS.items() if section.max_age and name not in ("nvidia", "waiters")]
        host = collect(source, previous=earlier, reuse=lasting)
        report, _ = judge_with_state(host, self._target.config.policy, self._target.state(), MANUAL, earlier=earlier)
        meetings = [
            each for each in report.views.known(Meeting) if _is_asked(names, each.job, each.slurm_id, [each.pid])
        ]
        why = f"it has over {_MOST_LAUNCHES} launches" if len(launches) > len(watchers) else _why_incomplete(host)
        sample = HostSample(seconds, tuple(watcher.result(report.views) for watcher in watchers), tuple(meetings), why)
        return _needed(report_fields(report)) | {"sample": encode(sample)}

    def past(self, names: Collection[str], start: float, end: float) -> dict[str, Any]:
        """Return the host's report with the episodes that stood between two Unix times, during these jobs or any."""
        target = self._target
        state, episodes = target.state(), target.episodes(moment_of(read_clock(target.source)))
        report, _ = judge_with_state(self._host, target.config.policy, state, MANUAL)
        then = [each for each in episodes if each.start <= end and (each.end is None or each.end >= start)]
        then = [each for each in then if not names or not set(names).isdisjoint((*each.jobs, *each.subjects))]
        is_recorded = bool(episodes) or any(track != MANUAL for track in state.runs)
        sample = HostSample(0, why_incomplete="" if is_recorded else "neither the timer nor `serve` has run there")
        return _needed(report_fields(report)) | {"sample": encode(sample), "episodes": list(map(encode_episode, then))}


def _is_asked(names: Collection[str], job: str, slurm_id: int | None, pids: Iterable[int]) -> bool:
    return not names or not names_of_job(job, slurm_id, pids).isdisjoint(names)


def _slurm_name(job: str, number: int | None) -> str:
    return f"slurm:{number}" if job.startswith("slurm:") and number is not None else job


def _why_incomplete(host: Host) -> str:
    """Return why some of a job's processes could not be read, or "". Other users' processes do not count."""
    return next((fact.why for fact in host.processes.incomplete.values()), "")


def _needed(report: dict[str, Any]) -> dict[str, Any]:
    """Leave out what `job` does not read, because a thousand hosts may answer."""
    checks = [{"rule": check["rule"], "result": check["result"]} for check in report["checks"]]
    return {name: report[name] for name in _NEEDED_FIELDS if name in report} | {"checks": checks}
