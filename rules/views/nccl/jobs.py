"""Running ranks, grouped into jobs, and the GPU of each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.job.process import JOB_VARIABLES, LOCAL_RANK_VARIABLES, RANK_VARIABLES
from hostcheck.collectors.job.processes import Rank
from hostcheck.rules.finding import Unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.topology.devices import Devices, Gpu

_SIZES = (
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALNRANKS"),
)


class Job(NamedTuple):
    """The ranks of one job that run on this host."""

    ranks: tuple[Rank, ...]  # without the workers that ranks have forked
    threads: frozenset[int]  # of ranks and workers alike
    spans_hosts: bool | None

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(f"pid:{rank.pid}" for rank in self.ranks)

    def __str__(self) -> str:
        return f"job of pid {self.ranks[0].pid}"


class Jobs(NamedTuple):
    """The jobs that run here."""

    all: tuple[Job, ...]


@view
def jobs(host: Host, devices: Devices, viewpoint: Viewpoint) -> Jobs:
    launchers = _launchers(host.processes.ranks)
    grouped: dict[object, list[Rank]] = {}
    for rank in (rank for rank in host.processes.ranks if rank.pid not in launchers):
        variables = rank.process.variables.assuming({})
        grouped.setdefault((rank.process.uid.or_none(), *map(variables.get, JOB_VARIABLES)), []).append(rank)
    found = [_job(ranks, len(devices.gpus)) for ranks in grouped.values() if _is_in_view(ranks, viewpoint)]
    asked = [rank for rank in host.processes.ranks if rank.pid == viewpoint.pid and rank.pid in launchers]
    return Jobs((*found, *(Job((rank,), frozenset(), None) for rank in asked)))


def _launchers(processes: Sequence[Rank]) -> set[int]:
    """torchrun and its like load NCCL, talk to other hosts and inherit a rank's variables, but send no collective."""

    def is_placed(rank: Rank) -> bool:
        return "LOCAL_RANK" in rank.process.variables.assuming({})

    def has_only_imported_torch(rank: Rank) -> bool:
        return not rank.activity.devices and any("/libtorch_" in path for path in rank.activity.libraries)

    parents = {rank.activity.parent.or_none() for rank in processes if is_placed(rank)}
    unplaced = [rank for rank in processes if not is_placed(rank)]
    return {rank.pid for rank in unplaced if rank.pid in parents or has_only_imported_torch(rank)}


def _is_in_view(ranks: list[Rank], viewpoint: Viewpoint) -> bool:
    return not viewpoint.is_job or any(rank.pid == viewpoint.pid for rank in ranks)


def _job(processes: list[Rank], gpus: int) -> Job:
    numbers = {rank.pid: _first_number(rank.process.variables.assuming({}), RANK_VARIABLES) for rank in processes}
    parents = {rank.pid: rank.activity.parent.assuming(0) for rank in processes}
    ranks = [rank for rank in processes if numbers.get(parents[rank.pid], -1) != numbers[rank.pid]] or processes
    threads = frozenset(thread for rank in processes for thread in rank.activity.threads.assuming({rank.pid}))
    return Job(
        tuple(ranks), threads, _spans_hosts(ranks[0].process.variables.assuming({}), len(set(numbers.values())), gpus)
    )


def _first_number(variables: Mapping[str, str], names: Sequence[str]) -> int | None:
    return next((int(value) for name in names if (value := variables.get(name, "")[:9]).isdecimal()), None)


def _spans_hosts(variables: Mapping[str, str], ranks_here: int, gpus: int) -> bool | None:
    for world_name, local_name in _SIZES:
        world, local = _first_number(variables, [world_name]), _first_number(variables, [local_name])
        if world is not None and (local is not None or world <= ranks_here):
            return world > max(local or 0, ranks_here)
    if (nodes := _first_number(variables, ("SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"))) is not None:
        return nodes > 1
    return True if (_first_number(variables, ["WORLD_SIZE"]) or 0) > gpus > 0 else None


def visible_gpus(gpus: Sequence[Gpu], variables: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that a process with these variables sees, in its own order. A partitioned GPU may recur."""
    order = [(number, gpu) for gpu in gpus for number in (gpu.details and gpu.details.runtime_numbers) or (gpu.number,)]
    seen = [gpu for _, gpu in sorted(order, key=lambda pair: pair[0])]
    lists = [variables.get("CUDA_VISIBLE_DEVICES")]
    if any(gpu.is_amd for gpu in gpus):
        lists = [variables.get("ROCR_VISIBLE_DEVICES"), variables.get("HIP_VISIBLE_DEVICES", lists[0])]
    for text in (text for text in lists if text is not None):
        chosen = []
        for entry in map(str.strip, text.split(",")):
            by_uuid = (gpu for gpu in seen if entry and gpu.details and (gpu.details.uuid or "").startswith(entry))
            is_index = entry[:9].isdecimal() and int(entry[:9]) < len(seen)
            if not (gpu := seen[int(entry[:9])] if is_index else next(by_uuid, None)):
                break  # as the runtime stops at the first entry that it cannot resolve
            chosen.append(gpu)
        seen = chosen
    return seen


def gpu_of(rank: Rank, gpus: Sequence[Gpu]) -> Gpu | None:
    """From its open devices, else from its local rank."""
    opened = [
        gpu for gpu in gpus if gpu.details and not set(gpu.details.device_nodes).isdisjoint(rank.activity.devices)
    ]
    if len(opened) == 1:
        return opened[0]
    variables = rank.process.variables.assuming({})
    # A cgroup that hides some GPUs renumbers the rest.
    is_confined = 0 < len(opened) < len(gpus)
    visible = opened if is_confined else visible_gpus(gpus, variables)
    local = 0 if len(visible) == 1 else _first_number(variables, LOCAL_RANK_VARIABLES)
    return visible[local] if local is not None and local < len(visible) else None


@subjects
def each_job(host: Host, devices: Devices, jobs: Jobs, viewpoint: Viewpoint) -> Iterator[Job | Unchecked]:
    if (missed := host.processes.missed) is not None and devices.gpus and not viewpoint.is_job:
        yield Unchecked((), missed.origin, missed.why)
    yield from jobs.all
