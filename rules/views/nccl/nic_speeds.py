"""How NCCL weighs a NIC's speed against its distance from the GPUs."""

from collections.abc import Sequence

from hostcheck.rules.views.topology.devices import Gpu, Nic
from hostcheck.rules.views.topology.paths import Paths

# NCCL assumes that any path through a CPU carries at least twice this, and then does not look at slower NICs.
_SLOW_GBPS, _FAST_GBPS = 25, 100


def card_gbps(nics: Sequence[Nic]) -> dict[str, float]:
    """Return each card's bandwidth as NCCL sees it: its ports together, up to the rate of its PCIe link."""
    found: dict[str, float] = {}
    for nic in nics:
        link = nic.pci.max_link.or_none() if nic.pci else None
        total = found.get(nic.card, 0) + (nic.gbps or 0)
        found[nic.card] = min(total, link.gbps) if link else total
    return found


def far_from_all(nics: Sequence[Nic], gpus: Sequence[Gpu], paths: Paths) -> list[Nic]:
    """Return the NICs that share a PCIe switch with none of the GPUs."""
    far = []
    for nic in nics:
        if all(paths.distance(gpu, nic) for gpu in gpus):
            far.append(nic)
    return far


def outrun(nics: Sequence[Nic], gpus: Sequence[Gpu], paths: Paths) -> list[Nic]:
    """Return the slow NICs, if NCCL will leave them all for much faster ones that are far from every GPU."""
    speeds = card_gbps(nics)
    slow = [nic for nic in nics if 0 < speeds[nic.card] <= _SLOW_GBPS]
    others = [nic for nic in nics if nic not in slow]
    if not slow or not others or any(speeds[nic.card] < _FAST_GBPS for nic in others):
        return []
    return slow if far_from_all(others, gpus, paths) == others else []
