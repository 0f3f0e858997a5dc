"""What is usual for each kind of host, and who differs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.rules.inputs import view
from hostcheck.rules.views.fleet.hosts import HardwareGroup, HardwareGroups, HostReport

NOT_SET = "not set"
# Firmware and the kernel keep a little back, and not the same on each host. One module of 32 is 3 %.
_MEMORY_TOLERANCE = 0.015
_SOFTWARE = "Install the same release everywhere, and find out why the rollout missed some."
_FIRMWARE = "Flash the same firmware everywhere, and reboot."
_BIOS = "Compare the BIOS settings with those of a host of the same kind."
_LOST = "Look for the device in lspci and the kernel log; reseat or replace it."
_QOS = "Run `hostcheck qos` there and on another host, and make the setting last across boots."
_NCCL = "Run `hostcheck nccl` there and on another host, and align nccl.conf and the environment."

# By key: its title, the topics that would explain a difference in it, and what to do. Causes come first.
TOPICS: Mapping[str, tuple[str, tuple[str, ...], str]] = {
    "bios": ("BIOS", (), "Flash the same BIOS everywhere, and restore its settings."),
    "kernel": ("kernel", (), _SOFTWARE),
    "numa_nodes": ("NUMA node count", (), f"{_BIOS} Sub-NUMA clustering and NPS set it."),
    "cpus": ("CPU count", (), f"{_BIOS} SMT may be off, or CPUs offline."),
    "memory_gib": ("memory in GiB", (), "Look for a failed memory module in the BMC's log."),
    "gpus": ("GPU count", (), _LOST),
    "gpu_id": ("GPU model", ("gpus",), "Fit GPUs of one model."),
    "gpu_driver": ("GPU driver", ("gpus",), _SOFTWARE),
    "gpu_firmware": ("GPU VBIOS", ("gpu_id",), _FIRMWARE),
    "gpu_pcie": ("GPU PCIe link", ("gpus",), f"{_BIOS} If they agree, reseat the GPU."),
    "gpu_numa": ("GPUs per NUMA node", ("gpus", "numa_nodes"), _BIOS),
    "iommu": ("IOMMU mode", ("gpus",), "Compare the kernel's command line, and the BIOS settings."),
    "peer_memory": ("peer-memory module", ("gpus", "gpu_driver"), "Load it at boot on all hosts, or on none."),
    "nics": ("fabric NIC count", (), _LOST),
    "nic_id": ("NIC model", ("nics",), "Fit NICs of one model."),
    "nic_firmware": ("NIC firmware", ("nic_id",), _FIRMWARE),
    "nic_driver": ("NIC driver", ("nic_id",), _SOFTWARE),
    "nic_pcie": ("NIC PCIe link", ("nic_id",), f"{_BIOS} If they agree, reseat the NIC."),
    "nic_numa": ("NICs per NUMA node", ("nics", "numa_nodes"), "Fit the NICs in the same slots."),
    "gpu_paths": ("GPU to NIC path", ("gpus", "nics", "nic_numa", "numa_nodes"), "Fit the NICs in the same slots."),
    "link_layer": ("link layer", ("nic_id",), "Set the ports' link type in the NIC's firmware."),
    "rails_up": ("active rail count", ("nics",), "Check the cable and the switch port of the rail that is down."),
    "rate": ("link rate", ("nic_id",), "Check the cables, and the speed of the switch ports."),
    "mtu": ("MTU", ("link_layer",), "Set the same MTU on every rail, and make that last across boots."),
    "trust": ("QoS trust", (), _QOS),
    "dscp_table": ("DSCP mapping", ("trust",), _QOS),
    "pause": ("global pause", (), _QOS),
    "pfc": ("PFC on", ("pause",), _QOS),
    "forced_class": ("forced traffic class", (), _QOS),
    "ecn": ("ECN", (), _QOS),
    "cnp_dscp": ("CNP DSCP", (), _QOS),
    "cnp_priority": ("CNP priority", (), _QOS),
    "nccl_version": ("NCCL version", (), _SOFTWARE),
    "nccl_transport": ("NCCL transport", ("nics", "rails_up", "NCCL_IB_DISABLE", "NCCL_NET"), _NCCL),
    "nccl_nics": ("NCCL's NIC count", ("nics", "rails_up", "nccl_transport", "NCCL_IB_DISABLE", "NCCL_NET"), _NCCL),
    "nccl_bootstrap": ("NCCL's bootstrap interface", ("nics",), _NCCL),
}

Value = str | tuple[str, ...]


class FieldTally(NamedTuple):
    """One topic within one kind."""

    key: str
    title: str
    advice: str
    usual: Value | None  # None in a tie
    agreeing: int
    odd: Mapping[Value, list[HostReport]]  # in a tie, everyone
    unknown: Sequence[HostReport]


class FieldTallies(NamedTuple):
    by_kind: list[tuple[HardwareGroup, list[FieldTally]]]


@view
def tallies(kinds: HardwareGroups) -> FieldTallies:
    return FieldTallies([(kind, list(_tally_kind(kind))) for kind in kinds.all])


def spelled(value: Value) -> str:
    return value if isinstance(value, str) else " and ".join(value)


def _tally_kind(kind: HardwareGroup) -> Iterator[FieldTally]:
    # Most hosts are alike in everything, so each such group is looked at once.
    groups: dict[object, list[HostReport]] = {}
    for report in kind.reports:
        settings = None if report.settings is None else tuple(report.settings.items())
        groups.setdefault((tuple(report.facts), tuple(report.facts.values()), settings), []).append(report)
    samples = [*(group[0] for group in groups.values()), *filter(None, [kind.reference])]
    names = sorted({name for report in samples for name in report.settings or ()})
    differing: dict[str, set[str]] = {}
    for key, (title, causes, advice) in {**{name: (name, (), _NCCL) for name in names}, **TOPICS}.items():
        explained = set().union(*(differing.get(cause, ()) for cause in causes))
        holders: dict[Value | None, list[HostReport]] = {}
        for group in groups.values():
            if group[0].label not in explained:
                holders.setdefault(_value(group[0], key), []).extend(group)
        unknown = holders.pop(None, [])
        known = {value: reports for value, reports in holders.items() if value is not None}
        wanted = _value(kind.reference, key) if kind.reference else None
        if known or wanted is not None:
            usual, odd = _split(_level_memory(known, wanted) if key == "memory_gib" else known, wanted)
            differing[key] = {report.label for reports in odd.values() for report in reports}
            yield FieldTally(
                key, title, advice, usual, sum(map(len, known.values())) - len(differing[key]), odd, unknown
            )


def _value(report: HostReport, key: str) -> Value | None:
    if key in TOPICS:
        return report.facts.get(key)
    return None if report.settings is None else report.settings.get(key, NOT_SET)


def _split(
    known: dict[Value, list[HostReport]], wanted: Value | None
) -> tuple[Value | None, dict[Value, list[HostReport]]]:
    ranked = sorted(known, key=lambda value: (-len(known[value]), spelled(value)))
    if wanted is None and len(ranked) > 1 and len(known[ranked[0]]) == len(known[ranked[1]]):
        return None, {value: known[value] for value in ranked}
    usual = ranked[0] if wanted is None else wanted
    # Where the usual host has devices of two sorts, one that shows only one sort may just not show the others.
    return usual, {value: known[value] for value in ranked if not parts(value) <= parts(usual)}


def parts(value: Value) -> set[str]:
    return {value} if isinstance(value, str) else set(value)


def _level_memory(known: dict[Value, list[HostReport]], wanted: Value | None) -> dict[Value, list[HostReport]]:
    """Sizes that are nearly the same count as the commonest of them."""

    def is_near(one: Value, other: Value) -> bool:
        sizes = [float(each) for each in (one, other) if isinstance(each, str) and each.isdecimal()]
        return len(sizes) == 2 and max(sizes) - min(sizes) <= max(1, max(sizes) * _MEMORY_TOLERANCE)

    levelled: dict[Value, list[HostReport]] = {} if wanted is None else {wanted: []}
    for size in sorted(known, key=lambda size: -len(known[size])):
        levelled.setdefault(next((each for each in levelled if is_near(each, size)), size), []).extend(known[size])
    return levelled
