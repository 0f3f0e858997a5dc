"""Groups NICs by kind (model, rate and link layer), and chooses the kind that carries GPU traffic."""

from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.job.name_lists import NameList
from hostcheck.collectors.nic.netdev import physical_ports
from hostcheck.rules.views.topology.devices import Nic
from hostcheck.rules.views.topology.layout import Layout, cards_of

_BLUEFIELDS = range(0xA2D0, 0xA2E0)  # PCI device ids


class _Kind(NamedTuple):
    nics: list[Nic]
    gbps: float  # of all its cards together
    is_listed: bool
    is_used_by_a_job: bool
    is_beside_gpus: bool

    @property
    def preference(self) -> tuple[float, ...]:
        """Return the sort key that decides between kinds of similar bandwidth, with the strongest sign first."""
        # Servers often have a BlueField for storage on a GPU's switch, so its place says little.
        is_in_a_rails_slot = self.is_beside_gpus and self.nics[0].model not in _BLUEFIELDS
        port_gbps = self.nics[0].gbps or 0
        return self.is_listed, self.is_used_by_a_job, is_in_a_rails_slot, self.gbps, port_gbps, self.is_beside_gpus


def fabric_kind(
    cabled: Sequence[Nic], unused: Sequence[Nic], listed: NameList, layout: Layout, host: Host
) -> list[Nic]:
    """Return the cabled NICs of the kind that gives the GPUs the most bandwidth.

    `unused` are the NICs with no link or no RDMA device. Those beside GPUs count for their kind, as rails that failed.
    """
    groups: dict[object, list[Nic]] = {}
    for nic in cabled:
        groups.setdefault(nic.is_software or (nic.model, nic.gbps, nic.link_layer), []).append(nic)
    if len(groups) < 2:
        return list(cabled)
    in_use = used_by_jobs(host)
    kinds = []
    for nics in groups.values():
        is_beside_gpus = any(map(layout.is_beside_a_gpu, nics))
        failed = [nic for nic in unused if is_beside_gpus and layout.is_beside_a_gpu(nic) and is_alike(nic, nics[0])]
        gbps = _total_gbps(nics, host) * len(cards_of(nics + failed)) / len(cards_of(nics))
        is_listed = any(listed.admits(nic.name) for nic in nics)
        kinds.append(_Kind(nics, gbps, is_listed, any(nic.name in in_use for nic in nics), is_beside_gpus))
    largest = max(kinds, key=lambda kind: kind.gbps)
    contenders = [kind for kind in kinds if kind is largest or _is_a_contender(kind, largest)]
    return max(contenders, key=lambda kind: kind.preference).nics


def _is_a_contender(kind: _Kind, largest: _Kind) -> bool:
    is_deliberate = kind.is_listed and kind.is_beside_gpus and not largest.is_listed and not largest.is_beside_gpus
    return is_deliberate or kind.gbps > largest.gbps / 2


def _total_gbps(nics: Sequence[Nic], host: Host) -> float:
    """Return the NICs' total bandwidth. A card's ports count only up to what its PCIe link can carry."""
    by_card: dict[str, float] = {}
    for nic in nics:
        link = nic.pci.max_link.or_none() if nic.pci else None
        gbps = (nic.gbps or 1) * _bond_members(nic, host)
        if link and not nic.rdma:  # The input shows no port.
            gbps = link.gbps
        total = by_card.get(nic.card, 0) + gbps
        by_card[nic.card] = min(total, max(link.gbps, nic.gbps or 0)) if link else total
    return sum(by_card.values())


def _bond_members(nic: Nic, host: Host) -> int:
    return max(1, len(physical_ports(host.netdevs, nic.rdma, nic.ports[0]))) if nic.rdma else 1


def used_by_jobs(host: Host) -> set[str]:
    """Return the names of the NICs on which a rank, or a process that it started, holds a queue pair."""
    processes = host.processes
    threads: set[int] = set()
    for activity in (*(rank.activity for rank in processes.ranks), *processes.helpers.values()):
        threads.update(activity.threads.assuming(()))
    return {pair.device for pair in processes.queue_pairs.assuming(()) if pair.thread in threads}


def is_alike(one: Nic, other: Nic) -> bool:
    """Return whether two NICs may have the same model and link layer."""
    return may_be_equal(one.model, other.model) and may_be_equal(one.link_layer, other.link_layer)


def may_be_equal(one: object, other: object) -> bool:
    """Compare two values, where None matches anything. An unreadable fact must not remove a rail from the fabric."""
    return one is None or other is None or one == other
