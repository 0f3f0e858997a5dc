from collections.abc import Iterator

from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, critical, warning
from hostcheck.rules.views.nccl.bootstrap import SETTING, best_interface, chosen_interface, reaches_other_hosts
from hostcheck.rules.views.nccl.pods import ASK_FOR_NETWORKS
from hostcheck.rules.views.nccl.setups import NcclSetup


@rule("nccl-socket-interface", scope="config", commands=("run", "nccl"))
def unreachable(setup: NcclSetup) -> Iterator[Finding | Unchecked]:
    """NCCL will find no IP interface to start over, or one that other hosts cannot reach.

    The job then fails or hangs at start, even with a perfect RDMA fabric. A common trap is
    `NCCL_SOCKET_IFNAME=^docker`, which lets `lo` come first.
    """
    chosen, best, name = chosen_interface(setup), best_interface(setup), setup.environment.name
    if chosen and reaches_other_hosts(chosen):
        return
    present = fold(interface.name for interface in setup.environment.interfaces.value) or "none"
    finding = (warning if chosen else critical)(
        setup,
        f"{name} will start over {chosen.name}, which other hosts cannot reach"
        if chosen
        else f"{name} will fail to start: it finds no IP interface",
        evidence=[setup.setting_line(SETTING), f"interfaces with an address: {present}"],
        fix=f"Set {SETTING}=={best.name} {setup.where(SETTING)}."
        if best
        else ASK_FOR_NETWORKS
        if setup.is_in_pod
        else "Give the job an interface that reaches the other hosts, such as the host's own network.",
        steps=setup.set_steps(SETTING, f"={best.name}") if best else (),
    )
    yield setup.graded(finding, SETTING)
