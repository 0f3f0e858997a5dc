from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.system import BOOTING
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.suggestion import exact_list_steps
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.nccl.transport import Lack, TransportChoices
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles


@rule("nccl-tcp-fallback", scope="config", commands=("run", "nccl"), explained_by=["rdma-port-down"])
def will_fall_back(
    setup: NcclSetup, choices: TransportChoices, devices: Devices, roles: Roles, host: Host, policy: Policy
) -> Iterator[Finding | Unchecked]:
    """NCCL will use TCP, although the host has RDMA NICs.

    NCCL prints no warning, and the job runs many times slower. The cause can be a setting: `NCCL_IB_DISABLE`,
    `NCCL_NET=Socket`, an `NCCL_IB_HCA` that selects nothing, or Libfabric on `tcp`. It can also be something missing:
    libibverbs, a matching provider, `/dev/infiniband`, an active port, or the plugin for EFA or Slingshot. `hostcheck
    nccl` shows each step of this prediction.

    There is no alarm for a host without RDMA NICs, a single-node job, an unknown plugin, or a hypervisor whose guests
    have all the GPUs.
    """
    if devices.is_hypervisor and not setup.is_job:
        raise NotApplicable
    choice, name = choices.of(setup), setup.environment.name
    if (obstacle := choice.obstacle) is None:
        require(choice.transport)
        return
    require(devices.all_nics_seen)
    may_yet_come = obstacle.lack in (Lack.ACTIVE_PORT, Lack.RDMA_DEVICE) and not setup.is_job
    if may_yet_come and host.clock.is_booting(policy.thresholds.boot_grace_seconds):
        raise Unseen(obstacle.what, BOOTING)
    if obstacle.lack is Lack.HARDWARE or not (roles.fabric or obstacle.lack is Lack.RDMA_DEVICE):
        if not setup.is_job and not devices.nics:
            raise NotApplicable
        if not setup.is_job or not devices.nics:
            fix = "Nothing to do if this host is meant to have no RDMA fabric."
            what = f"{name} will use TCP between hosts: {obstacle.what}"
            yield setup.graded(info(setup, what, evidence=obstacle.evidence, fix=fix))
            return
    outcome = "will fail to start, as NCCL_NET forbids TCP" if choice.is_fatal else "will fall back to TCP"
    finding = critical(
        setup,
        f"{name} {outcome}: {obstacle.what}",
        evidence=obstacle.evidence,
        fix=obstacle.fix,
        commands=obstacle.commands,
        steps=exact_list_steps(setup, roles, devices) if obstacle.step == "NCCL_IB_HCA" else (),
        affects=roles.fabric if obstacle.lack is Lack.ACTIVE_PORT else (),
    )
    yield setup.graded(finding)
