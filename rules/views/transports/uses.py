"""Each transfer library that a running job has started, with its setup and its choice."""

from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.fact import Absent, Cause, Fact, Known, derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.collectors.job.sockets import Connection
from hostcheck.collectors.job.transfers import TransferLibrary
from hostcheck.collectors.libraries import TRANSFER_LIBRARIES, Library
from hostcheck.rules.finding import Unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.views.job.jobs import Jobs, LocalJob
from hostcheck.rules.views.nccl.setups import NcclSetup, setups_of
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.gpu_health import nvlink_clique
from hostcheck.rules.views.transports.choice import TransferChoice


class LibraryUse(NamedTuple):
    """One transfer library in those ranks of a job that have the same settings."""

    job: LocalJob
    ranks: tuple[RankProcess, ...]
    setup: NcclSetup  # with this library's own settings
    choice: TransferChoice
    connections: Fact[tuple[Connection, ...]]  # by TCP to other hosts, of the kind that it makes
    has_own_ports: bool  # so its connections cannot be NCCL's
    may_use_nvlink: bool  # to reach other hosts

    @property
    def library(self) -> Library:
        return self.setup.environment.library

    @property
    def ids(self) -> tuple[str, ...]:
        return self.setup.ids

    @property
    def holds_verbs_device(self) -> bool:
        return any(rank.activity.holds_verbs_device for rank in self.ranks)

    @property
    def looks_like_nccl(self) -> bool:
        """Its TCP connections cannot be told from those of the collective library."""
        return self.library.has_tcp and not self.has_own_ports

    @property
    def lacks_rdma(self) -> bool:
        """Something keeps it from RDMA, or it has started and opened no RDMA device."""
        return self.choice.obstacle is not None or not self.holds_verbs_device

    def __str__(self) -> str:
        return str(self.setup)


class LibraryUses(NamedTuple):
    """The transfer libraries of all jobs."""

    all: tuple[LibraryUse, ...]

    def of(self, job: LocalJob) -> list[LibraryUse]:
        """Return those of a job, or of one launch of it."""
        return [use for use in self.all if use.ranks[0].pid in job.members]

    @property
    def on_rdma(self) -> list[LibraryUse]:
        """Those that are there to send data between hosts, and that nothing is known to keep from RDMA."""
        return [use for use in self.all if use.setup.needs_network and use.choice.ports]


@view
def library_uses(host: Host, devices: Devices, jobs: Jobs) -> LibraryUses:
    found = []
    for job in jobs.all:
        if not any(rank.environment.transfers for rank in job.ranks):
            continue
        alike = group_by(job.ranks, lambda rank: rank.environment_number).values()
        for ranks, setup in zip(alike, setups_of(job, devices), strict=True):
            found += [_use(job, tuple(ranks), setup, each, host, devices) for each in setup.environment.transfers]
    return LibraryUses(tuple(found))


def _use(
    job: LocalJob,
    ranks: tuple[RankProcess, ...],
    setup: NcclSetup,
    transfer: TransferLibrary,
    host: Host,
    devices: Devices,
) -> LibraryUse:
    library = transfer.library
    environment = setup.environment._replace(
        library=library,
        path=transfer.path,
        found_version=transfer.version,
        settings=transfer.settings,
        plugin=Absent(library.name),
    )
    # Beside a collective library, MPI and its UCX mostly just start the job.
    may_only_launch = library.has_tcp and any(rank.activity.has_collectives for rank in ranks)
    needs_network = library.joins_servers or (job.spans_hosts is not False and not may_only_launch)
    setup = setup._replace(environment=environment, needs_network=needs_network)
    choice = TransferChoice(setup, ranks[0].activity, host, devices)

    def connections() -> tuple[Connection, ...]:
        found = [each for rank in ranks for each in host.sockets.of_transfers[rank.pid].value[library.key]]
        ends = {(each.here, each.port) for each in found}
        return tuple(each for each in found if (each.there, each.far_port) not in ends)

    is_read = library.has_tcp and all(rank.pid in host.sockets.of_transfers for rank in ranks)
    is_switched_off = transfer.settings.known and transfer.settings.value.switched(
        *library.nvlink_off, *library.rdma_off
    )
    if host.nvidia.health.known:
        has_nvlink = nvlink_clique(host) is not None and environment.has_imex_channel.assuming(True)
    else:  # Without nvidia-smi, only the channel shows that the host is in a rack.
        has_nvlink = environment.has_imex_channel.assuming(False)
    return LibraryUse(
        job,
        ranks,
        setup,
        choice,
        connections=derive(str(job), connections) if is_read else Known((), library.name),
        has_own_ports=transfer.tcp_ports is not None,
        may_use_nvlink=has_nvlink and not is_switched_off and (choice.allowed is None or choice.allowed.joins_gpus),
    )


@subjects
def each_use(uses: LibraryUses) -> Iterator[LibraryUse]:
    yield from uses.all


def unrecorded_uses(job: LocalJob) -> Iterator[Unchecked]:
    """Yield a gap if the job is in a snapshot that was made before these libraries were recorded."""
    if job.ranks[0].process.variable(TRANSFER_LIBRARIES[0].variables.devices).cause is Cause.NOT_CAPTURED:
        yield Unchecked(job.ids, f"the other libraries of {job}", Cause.NOT_CAPTURED.value)
