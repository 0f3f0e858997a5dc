from collections.abc import Iterator

from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Verdict, critical, warning
from hostcheck.rules.views.nccl.bootstrap import SETTING, best_interface, chosen_interface, reaches_other_hosts
from hostcheck.rules.views.nccl.setups import Context


@rule("nccl-socket-interface", scope="config", commands=("run", "nccl"))
def unreachable(context: Context) -> Iterator[Verdict]:
    """NCCL will find no IP interface to start over, or one that other hosts cannot reach.

    The job then fails or hangs at start, even with a perfect RDMA fabric. A common trap is
    `NCCL_SOCKET_IFNAME=^docker`, which lets `lo` come first.
    """
    chosen, best, name = chosen_interface(context), best_interface(context), context.environment.name
    if chosen and reaches_other_hosts(chosen):
        return
    present = fold(interface.name for interface in context.environment.interfaces.value) or "none"
    finding = (warning if chosen else critical)(
        context,
        f"{name} will start over {chosen.name}, which other hosts cannot reach"
        if chosen
        else f"{name} will fail to start: it finds no IP interface",
        evidence=[context.setting_line(SETTING), f"interfaces with an address: {present}"],
        fix=f"Set {SETTING}=={best.name} {context.where(SETTING)}."
        if best
        else "Give the job an interface that reaches the other hosts, such as the host's own network.",
    )
    yield context.graded(finding, SETTING)
