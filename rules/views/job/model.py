"""A job, its launches and their ranks. Live hosts, reports, logs and dumps all give these same records.

Each source shows only a part of a job, so any field of a rank may be unknown. `joined` puts the parts together.
"""

from collections.abc import Iterable
from typing import NamedTuple


class Rank(NamedTuple):
    """One process that takes part in a launch."""

    number: int | None  # its global rank
    host: str | None = None
    pid: int | None = None
    gpu: int | None = None  # the GPU's index on its host


class Launch(NamedTuple):
    """Ranks that were started together and share one numbering, such as one `srun` step or one torchrun."""

    key: str | None  # the same on each of its hosts, and unique within its job
    size: int | None  # the number of ranks on all hosts
    ranks: tuple[Rank, ...]

    @property
    def hosts_by_rank(self) -> dict[int, str]:
        """The host of each rank whose number and host are both known."""
        return {rank.number: rank.host for rank in self.ranks if rank.number is not None and rank.host}


class Job(NamedTuple):
    """What a scheduler or a user started as one job, as far as one source shows it."""

    id: str  # slurm:4711, pod:NAMESPACE/NAME or pid:4242
    key: str | None  # the same on each of its hosts. The id is not, except under Slurm
    launches: tuple[Launch, ...]

    @property
    def ranks(self) -> list[Rank]:
        """The ranks of all its launches."""
        return [rank for launch in self.launches for rank in launch.ranks]

    def __str__(self) -> str:
        return job_title(self.id)


def job_title(job_id: str) -> str:
    """Return the words for a job in a message, such as "Slurm job 4711"."""
    kind, _, name = job_id.partition(":")
    return {"slurm": "Slurm job", "pid": "job of pid"}.get(kind, kind) + f" {name}"


def joined(parts: Iterable[Job]) -> Job:
    """Join the parts of one job that several hosts show. The job keeps the first part's id."""
    parts = list(parts)
    ranks: dict[str | None, list[Rank]] = {}
    sizes: dict[str | None, int] = {}
    for part in parts:
        for launch in part.launches:
            ranks.setdefault(launch.key, []).extend(launch.ranks)
            sizes[launch.key] = max(sizes.get(launch.key, 0), launch.size or 0)
    return parts[0]._replace(launches=tuple(Launch(key, sizes[key] or None, tuple(ranks[key])) for key in ranks))


def spans_hosts(*, by_size: bool | None, has_traffic: bool, by_allocation: bool | None = None) -> bool | None:
    """Decide whether a launch talks to other hosts over the network. None means that nothing shows it.

    The sizes that the launcher or the library states decide. Without them, traffic to other hosts proves it. The
    allocation comes last, because a job that was given several hosts may run a separate task on each.
    """
    if by_size is not None:
        return by_size
    return True if has_traffic else by_allocation
