from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, info, shell, warning
from hostcheck.rules.views.fabric.rails import RDMA_MTUS, Rails, RoceRail

_JUMBO = 9000


@rule("roce-mtu", scope="config", commands=("run", "qos"), explained_by=["rdma-port-down"])
def small_mtu(rail: RoceRail, rails: Rails) -> Iterator[Finding | Unchecked]:
    """A rail's RDMA MTU is below its siblings'.

    Smaller packets cost bandwidth, and some NCCL releases fail when the two ends differ. The RDMA MTU follows
    from the interface's: 1500 gives 1024, and 4200 or more gives 4096. Rails that are all small get a note.
    """
    mtu = rail.mtu.value
    best = max(rails.roce, key=lambda each: each.mtu.assuming(0))
    evidence = [rail.netdev.mtu] if rail.netdev and rail.netdev.mtu.known else []
    if not rail.is_mtu_derived:
        evidence.insert(0, rail.mtu)
    wanted = best.netdev.mtu.assuming(_JUMBO) if best.netdev and mtu < best.mtu.value else _JUMBO
    commands = [shell("ip", "link", "set", rail.port.netdev, "mtu", wanted)] if rail.port.netdev else []
    if mtu < best.mtu.value:
        what = f"the RDMA MTU is {mtu}, on the other rails {best.mtu.value}"
        yield warning(
            rail, what, evidence=evidence, fix="Raise it, and make that last across boots:", commands=commands
        )
    elif mtu < RDMA_MTUS[0]:
        what = f"the RDMA MTU is {mtu}, where {RDMA_MTUS[0]} would be faster"
        yield info(rail, what, evidence=evidence, fix="If the switches and all peers allow it:", commands=commands)
