"""Watches a job's processes on this host for some seconds. Nothing is stopped, and the job needs no change."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from hostcheck.collectors.dumps.records import RasReport
from hostcheck.collectors.fact import Unseen, derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.launch import first_number
from hostcheck.collectors.job.process import read_status
from hostcheck.collectors.job.queries.connections import FREE_PORTS_FILE, ConnectionBytes, read_transfers
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.collectors.job.rendezvous import read_tcp_sockets
from hostcheck.collectors.ranges import write_ranges
from hostcheck.collectors.sources.base import Source
from hostcheck.collectors.sources.namespaces import in_network_of
from hostcheck.job import ras
from hostcheck.job.stacks import StackWatcher
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.baseline import WRITTEN_BYTES
from hostcheck.rules.views.job.jobs import Jobs, LocalJob
from hostcheck.rules.views.job.model import Launch
from hostcheck.rules.views.progress.cpu_queues import shares_of
from hostcheck.rules.views.progress.local import (
    STOPPED_STATES,
    Progresses,
    ProgressInterval,
    load_of,
    network_rate,
    uses_gpu_collectives,
)
from hostcheck.rules.views.sampled.samples import LaunchSample, RankSample
from hostcheck.rules.views.traffic.libraries import libraries_of
from hostcheck.rules.views.traffic.routes import JobTraffic

T = TypeVar("T")

_MOST_WATCHED_RANKS = 64  # of one launch on one host
_USUAL_LOWEST_PORT = 32768
_SECONDS_TO_FINISH = 1


class LaunchWatcher:
    """Watches the ranks of one launch, in threads of its own. They start when it is made."""

    def __init__(self, launch: LocalJob, host: Host, source: Source, seconds: float, asks_ras: bool) -> None:
        self._launch, self._earlier = launch, host
        self._model: Launch = launch.as_job(None).launches[0]
        self._stacks = {rank.pid: StackWatcher(rank.pid) for rank in launch.ranks}
        # Ranks let the kernel choose their ports, while a service has a fixed one.
        lowest = source.text(FREE_PORTS_FILE).map(lambda text: int(text.split()[0])).assuming(_USUAL_LOWEST_PORT)
        self._lowest_port = min(lowest, _USUAL_LOWEST_PORT)
        self._reports: list[RasReport] = []
        self._transfers = [self._read_transfers()]
        tasks = [partial(watcher.watch, seconds) for watcher in self._stacks.values()][:_MOST_WATCHED_RANKS]
        # One answer covers the whole job and costs all its ranks some work, so only a few hosts ask.
        ends = {0, (self._model.size or 1) - 1}
        asks_ras = asks_ras or any(rank.number in ends for rank in self._model.ranks)
        if asks_ras and (port := _ras_port(launch, source)):
            pids = {_own_pid(source, rank.pid) for rank in launch.ranks}
            tasks.append(partial(self._ask_ras, port, pids, seconds))
        self._threads = [threading.Thread(target=task, daemon=True) for task in tasks]
        self._end = time.monotonic() + seconds
        for thread in self._threads:
            thread.start()

    def _in_network(self, ask: Callable[[], T]) -> T:
        first = self._launch.ranks[0]
        return in_network_of(str(first.pid), ask) if first.environment.has_own_network else ask()

    def _read_transfers(self) -> Mapping[int, ConnectionBytes] | None:
        try:
            return self._in_network(read_transfers)
        except OSError:
            return None

    def _ask_ras(self, port: int, pids: set[int], seconds: float) -> None:
        """Ask at the start, and again early enough for the answer to come by the end of the sample."""
        patience = ras.SECONDS_PER_ANSWER + 2
        for moment in (self._end - seconds, self._end - min(seconds / 3, ras.SECONDS_PER_ANSWER)):
            time.sleep(max(0, moment - time.monotonic()))
            with contextlib.suppress(OSError):
                if report := self._in_network(partial(ras.ask, port, pids, patience)):
                    self._reports.append(report)

    def finish(self) -> None:
        """Wait for the end of the sample. A look that hangs is left behind."""
        time.sleep(max(0, self._end - time.monotonic()))
        self._transfers.append(self._read_transfers())
        for thread in self._threads:
            thread.join(max(0, self._end + _SECONDS_TO_FINISH - time.monotonic()))

    def result(self, views: Views) -> LaunchSample:
        """Return the sample. `views` are those of the host's reading after it."""
        launch, model = self._launch, self._model
        ranks = [
            self._rank(process, rank.number, views) for process, rank in zip(launch.ranks, model.ranks, strict=True)
        ]
        ranks += [RankSample(number, None, state="gone") for number in _missing_numbers(launch.ranks)]
        is_on_gpus = uses_gpu_collectives(launch)
        return LaunchSample(
            job=launch.id,
            slurm_id=launch.slurm_id,
            key=model.key,
            size=model.size or _tasks_of_step(launch.ranks[0], ranks[0].number),
            ranks=tuple(ranks),
            uses_gpu_collectives=is_on_gpus,
            network_rate=derive("", lambda: network_rate(launch, views)).or_none() if is_on_gpus else None,
            still_seconds=_still_seconds(launch, views),
            ras=ras.summarize(list(self._reports)),
            libraries=tuple(libraries_of(JobTraffic(_as_it_is_now(launch, views), views))),
        )

    def _rank(self, rank: RankProcess, number: int | None, views: Views) -> RankSample:
        host, gpu = views[Host], self._launch.gpu_by_pid.get(rank.pid)
        sightings, why_no_stack = self._stacks[rank.pid].result()
        peer_bytes, quiet_seconds = self._peer_traffic(rank)
        shares = shares_of(rank, views).or_none()
        return RankSample(
            number=number,
            pid=rank.pid,
            gpu=gpu.number if gpu else None,
            age=round(host.clock.uptime.assuming(0.0) - rank.activity.started, 1),
            state=_state(rank.pid, self._earlier, host),
            sightings=sightings,
            why_no_stack=why_no_stack,
            peer_bytes=peer_bytes,
            quiet_seconds=quiet_seconds,
            written_bytes=derive("", lambda: views[ProgressInterval].growth(rank, WRITTEN_BYTES)).or_none(),
            cpus=write_ranges(rank.process.cpus.assuming(())),
            queued_share=round(shares.queued, 3) if shares else None,
            load=load_of(gpu, host).or_none(),
        )

    def _peer_traffic(self, rank: RankProcess) -> tuple[int | None, float | None]:
        """Return the bytes on a rank's connections to other ranks, and the seconds since the last of them."""
        before, after = self._transfers
        if before is None or after is None:
            return None, None
        store = first_number(rank.variables, ["MASTER_PORT"])
        moved, quiet = 0, []
        for inode in rank.activity.sockets & before.keys() & after.keys():
            ports = (after[inode].port, after[inode].far_port)
            if min(ports) >= self._lowest_port and store not in ports:
                moved += after[inode].moved - before[inode].moved
                quiet.append(after[inode].quiet_seconds)
        return (moved, min(quiet)) if quiet else (None, None)


def _state(pid: int, earlier: Host, later: Host) -> str:
    before, after = (host.work.get(pid) for host in (earlier, later))
    if not before or not after:
        return ""
    if after.state.absent or after.state.or_none() in ("Z", "X"):
        return "gone"
    if before.scheduled.or_none() != after.scheduled.or_none():  # It has run in between.
        return ""
    states = {before.state.or_none(), after.state.or_none()}
    if states <= set(STOPPED_STATES):
        return "stopped"
    return "blocked" if states == {"D"} else ""


def _as_it_is_now(launch: LocalJob, views: Views) -> LocalJob:
    """Return the launch as the later reading has it, with the bytes that it has moved since."""
    launches = (each for job in views[Jobs].all for each in job.launches or (job,))
    return next((each for each in launches if launch.ranks[0].pid in each.members), launch)


def _still_seconds(launch: LocalJob, views: Views) -> float:
    progress, now = views[Progresses].by_id.get(launch.id), views[Host].clock.uptime
    return now.value - progress.still_since if progress and progress.still_since is not None and now.known else 0


def _tasks_of_step(rank: RankProcess, number: int | None) -> int | None:
    """Return the size of a launch whose ranks are the tasks of one srun."""
    is_task = number is not None and "SLURM_STEP_ID" in rank.variables and "RANK" not in rank.variables
    return first_number(rank.variables, ["SLURM_NTASKS"]) if is_task else None


def _missing_numbers(ranks: Sequence[RankProcess]) -> list[int]:
    """Return the global numbers that the launcher gave to this host, and that no process has."""
    firsts, present = set(), set()
    for rank in ranks:
        number, local, size = (
            first_number(rank.variables, [name]) for name in ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        )
        if number is None or local is None or size is None or size > _MOST_WATCHED_RANKS:
            return []
        firsts.add((number - local, size))
        present.add(number)
    if len(firsts) != 1 or len(present) < len(ranks):
        return []
    first, size = firsts.pop()
    return [number for number in range(first, first + size) if number not in present]


def _ras_port(launch: LocalJob, source: Source) -> int | None:
    """Return the port of NCCL's RAS, if a rank listens on it. The job could name any other program's port."""
    for rank in launch.ranks:
        named = rank.variables.get("NCCL_RAS_ADDR", "").rpartition(":")[2]
        port = int(named) if named.isdecimal() and len(named) < 6 else ras.DEFAULT_PORT
        with contextlib.suppress(Unseen):
            sockets = read_tcp_sockets(source, rank.pid, rank.activity.sockets)
            if any(socket.is_listening and socket.port == port for socket in sockets):
                return port
    return None


def _own_pid(source: Source, pid: int) -> int:
    """Return the pid that a process has in its own container."""
    return read_status(source, pid).map(lambda status: int(status["NSpid"][-1])).assuming(pid)
