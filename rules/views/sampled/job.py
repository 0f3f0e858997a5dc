"""Joins the samples of a job's hosts into launches, each with all its ranks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from hostcheck.collectors.dumps.records import Frame
from hostcheck.collectors.ranges import write_ranges
from hostcheck.rules.finding import Ref, refs_named
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.views.dumps.diagnosis import in_words
from hostcheck.rules.views.dumps.stacks import describe, own_frame
from hostcheck.rules.views.fleet.hosts import HostReport, host_list
from hostcheck.rules.views.job.model import job_title
from hostcheck.rules.views.progress.meetings import Meeting
from hostcheck.rules.views.sampled.samples import HostSample, LaunchSample, RankSample, RasSample

_MOST_RANKS = 1_000_000  # A job states its own size, so a larger one is not believed.
_LONGEST_LIST = 120


class SampledJob(NamedTuple):
    """All that `hostcheck job` has gathered about one job."""

    id: str
    samples: Mapping[str, HostSample]  # by host. They hold only this job's processes
    reports: Mapping[str, HostReport]
    silent: Mapping[str, str] = {}  # by host, why it gave no answer
    unstarted: Mapping[str, str] = {}  # by pod, why it does not run
    has_all_hosts: bool = False  # the scheduler has listed them

    @property
    def meetings(self) -> list[tuple[str, Meeting]]:
        return [(host, meeting) for host, sample in self.samples.items() for meeting in sample.meetings]

    @property
    def empty_hosts(self) -> list[str]:
        """The hosts that surely have no launcher and no rank of the job."""
        samples = self.samples.items()
        return [host for host, each in samples if not (each.launches or each.meetings or each.why_incomplete)]

    def subject(self, ranks: Sequence["SeenRank"] = (), hosts: Iterable[str] = ()) -> "Blamed":
        """Return the job as a finding's subject, with the ranks and hosts that are at fault."""
        names = [self.id, *(rank.id for rank in ranks)]
        at_fault = dict.fromkeys((*(rank.host for rank in ranks if rank.host), *hosts))
        refs = (*refs_named(names, "job"), *(Ref("host", host) for host in at_fault))
        return Blamed(job_title(self.id), refs)


class Blamed(NamedTuple):
    """A subject whose ids have several types."""

    label: str
    refs: tuple[Ref, ...]

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(ref.name for ref in self.refs)

    def __str__(self) -> str:
        return self.label


class SeenRank(NamedTuple):
    """A rank, with its host. The host is empty if no sample shows the rank."""

    host: str
    sample: RankSample

    @property
    def id(self) -> str:
        return f"pid:{self.sample.pid}" if self.sample.number is None else f"rank:{self.sample.number}"

    @property
    def frames(self) -> tuple[Frame, ...]:
        """The stack in which the rank was seen most often. It is empty if its stack was not read."""
        return self.sample.sightings[0].frames if self.sample.sightings else ()

    @property
    def place(self) -> str:
        return describe(self.frames) if self.frames else ""

    @property
    def line(self) -> str:
        """The innermost line of the job's own code in that place."""
        return str(own_frame(self.frames)) if self.frames else ""


def names_of(ranks: Sequence[SeenRank]) -> str:
    """Name ranks and their hosts, as in "rank 19 on gpu-03"."""
    numbers = [rank.sample.number for rank in ranks if rank.sample.number is not None]
    pids = [(None, rank.sample.pid) for rank in ranks if rank.sample.number is None and rank.sample.pid]
    who = in_words(numbers, pids)
    hosts = host_list({rank.host for rank in ranks if rank.host})
    return (who if len(who) <= _LONGEST_LIST else f"{len(ranks)} ranks") + (f" on {hosts}" if hosts else "")


class SampledLaunch(NamedTuple):
    """The ranks of one launch, on all the hosts that answered."""

    job: SampledJob
    size: int | None
    ranks: list[SeenRank]
    seconds: float
    uses_gpu_collectives: bool
    network_rates: list[float]  # of the hosts that could measure one
    still_seconds: float
    ras: RasSample | None

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.job.id,)

    @property
    def age(self) -> float:
        """The seconds since its youngest rank started."""
        return min((rank.sample.age for rank in self.ranks if rank.sample.pid), default=0)

    @property
    def unseen(self) -> list[int]:
        """The numbers of the ranks that no host showed."""
        seen = {rank.sample.number for rank in self.ranks}
        size = self.size if self.size and self.size <= _MOST_RANKS and None not in seen else 0
        return [number for number in range(size) if number not in seen]

    @property
    def sees_everything(self) -> bool:
        """True if a rank that was not seen cannot be running."""
        job = self.job
        return job.has_all_hosts and not job.silent and not any(each.why_incomplete for each in job.samples.values())

    def describe_unseen(self) -> list[str]:
        """Return a line of evidence about the ranks that were not seen, if there are any."""
        if not (unseen := self.unseen):
            return []
        listed = write_ranges(unseen, ", ")
        who = in_words(unseen) if len(listed) <= _LONGEST_LIST else f"{len(unseen)} ranks"
        silent = f", and {host_list(self.job.silent)} did not answer" if self.job.silent else ""
        return [f"no host showed {who} of {self.size}{silent}"]

    def __str__(self) -> str:
        return job_title(self.job.id)


class SampledLaunches(NamedTuple):
    all: list[SampledLaunch]


@view
def sampled_launches(job: SampledJob) -> SampledLaunches:
    parts: dict[str | None, list[tuple[str, LaunchSample]]] = {}
    for host, sample in job.samples.items():
        for launch in sample.launches:
            parts.setdefault(launch.key, []).append((host, launch))
    return SampledLaunches([_joined(job, each) for each in _separate_tasks_apart(parts)])


def _separate_tasks_apart(
    parts: Mapping[str | None, list[tuple[str, LaunchSample]]],
) -> Iterator[list[tuple[str, LaunchSample]]]:
    """Split what has one key and repeats its rank numbers, as a separate task on each host does."""
    for launches in parts.values():
        numbers = Counter(rank.number for _, launch in launches for rank in launch.ranks if rank.number is not None)
        if numbers and max(numbers.values()) > 1 and all(each.size == len(each.ranks) for _, each in launches):
            yield from ([each] for each in launches)
        else:
            yield launches


def _joined(job: SampledJob, parts: Sequence[tuple[str, LaunchSample]]) -> SampledLaunch:
    ranks = [SeenRank(host, rank) for host, launch in parts for rank in launch.ranks]
    answers = [launch.ras for _, launch in parts if launch.ras]
    return SampledLaunch(
        job=job,
        size=max(launch.size or 0 for _, launch in parts) or None,
        ranks=sorted(ranks, key=lambda rank: (rank.sample.number is None, rank.sample.number or 0)),
        seconds=min(job.samples[host].seconds for host, _ in parts),
        uses_gpu_collectives=any(launch.uses_gpu_collectives for _, launch in parts),
        network_rates=[launch.network_rate for _, launch in parts if launch.network_rate is not None],
        still_seconds=median_low([launch.still_seconds for _, launch in parts]),
        ras=max(answers, key=lambda ras: (bool(ras.what), ras.launched is not None), default=None),
    )


@subjects
def each_sampled_launch(launches: SampledLaunches) -> Iterator[SampledLaunch]:
    yield from launches.all
