from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.fallback_causes import NO_IMEX_CHANNEL, NO_IMEX_DAEMON
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.daemons import IMEX_DAEMON
from hostcheck.collectors.job.nccl import IMEX_CHANNELS
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.nccl.setups import NcclSetup, setups_of
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.gpu_health import nvlink_clique
from hostcheck.rules.views.transports.uses import LibraryUse

_IN_A_POD = "Give the pod a claim on the channel of a ComputeDomain, which starts nvidia-imex on its node."


@rule("nvlink-domain-unavailable", scope="job", commands=("run", "nccl"))
def lacks_imex(job: LocalJob, host: Host, devices: Devices) -> Iterator[Finding | Unchecked]:
    """A job spans the hosts of an NVLink rack, but cannot use NVLink between them.

    NCCL fails to start without an IMEX channel in the job's `/dev` and the IMEX daemon on each host. `compare` and
    `job` also find a host in a different NVLink clique, whose traffic silently uses the NICs. An even split between
    cliques is a note. Idle hosts are not checked, because Kubernetes brings IMEX with each job. A setting that turns
    this NVLink off belongs to `nccl-slow-setting`.
    """
    if not (nvlink_clique(host) and job.spans_hosts and any(rank.activity.has_collectives for rank in job.ranks)):
        raise NotApplicable
    for setup in setups_of(job, devices):
        if not setup.settings.switched(*setup.environment.library.nvlink_off):
            yield from _without_imex(setup, host)


@lacks_imex.also()
def in_another_library(use: LibraryUse, host: Host) -> Iterator[Finding | Unchecked]:
    if not (nvlink_clique(host) and use.setup.settings.switched(*use.library.nvlink_on)):
        raise NotApplicable
    yield from _without_imex(use.setup, host)


def _without_imex(setup: NcclSetup, host: Host) -> Iterator[Finding]:
    if not setup.environment.has_imex_channel.value:
        cause, kind, lack = NO_IMEX_CHANNEL, "channel", f"its {IMEX_CHANNELS} has no channel"
    elif host.processes.runs(IMEX_DAEMON).value:
        return
    elif host.nvidia.sees_fabric_manager:
        cause, kind, lack = NO_IMEX_DAEMON, "daemon", f"no process is named {IMEX_DAEMON}"
    else:
        raise Unseen(IMEX_DAEMON, "the host's processes cannot be seen from here")
    yield critical(
        setup,
        f"it cannot use NVLink between hosts: {cause.what}",
        evidence=[lack, "the GPUs are in an NVLink domain that joins several hosts"],
        fix=_IN_A_POD if setup.pod and cause is NO_IMEX_DAEMON else cause.fix,
        kind=kind,
    )
