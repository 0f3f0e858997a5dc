"""What a report says of its host so that `compare` can hold it against others. What is not known is left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from hostcheck.collectors.fact import Fact, Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import Link
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.rules.inputs import view
from hostcheck.rules.views.fabric.lossless import RocePort, RocePorts, spoken
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.nccl.bootstrap import chosen_interface, reaches_other_hosts
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.pcie_hops import PcieHops, is_in_gpu_package
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles

T = TypeVar("T")
Value = str | Mapping[str, Sequence[str]]  # where a host's devices differ, their names by value
Readers = Mapping[str, Callable[[], object]]

# These hold names, addresses or places for logs. Of the lists of devices, the effect is compared instead.
_OWN_TO_A_HOST = ("_HCA", "_IFNAME", "_HOSTID", "_COMM_ID", "_ADDR", "_ADDR_RANGE", "_DEBUG_FILE", "_DUMP_FILE")


class Inventory(NamedTuple):
    facts: Mapping[str, Value]  # by the keys of `drift.TOPICS`
    settings: Mapping[str, str] | None
    cables: Sequence[tuple[str, str, str | None, str | None]]  # per rail: its place, its name, switch, switch port
    machine: int | None  # tells two reports of one machine from two machines of one name


@view
def inventory(
    host: Host,
    devices: Devices,
    roles: Roles,
    rails: Rails,
    ports: RocePorts,
    hops: PcieHops,
    paths: Paths,
    placement: Placement,
    setups: NcclSetups,
    choices: TransportChoices,
) -> Inventory:
    setup, fabric = setups.all[0], roles.fabric
    readers = {
        **_system(host),
        "gpus": lambda: _given(devices.all_gpus_seen, len(devices.gpus)),
        "gpu_id": lambda: _each(devices.gpus, _pci_id),
        "gpu_driver": lambda: _gpu_driver(devices, host),
        "gpu_firmware": lambda: _each(devices.gpus, lambda gpu: gpu.details and gpu.details.firmware),
        "gpu_pcie": lambda: _each(devices.gpus, lambda gpu: _narrowest_link(gpu, hops)),
        "gpu_numa": lambda: _spread(map(paths.numa_node, devices.gpus)),
        "gpu_paths": lambda: _each(placement.gpus, lambda placed: placed.path.value),
        "iommu": lambda: _each(devices.gpus, lambda gpu: pci_of(gpu).value.iommu_type.if_absent("off").value),
        "nics": lambda: _given(devices.all_nics_seen, len(fabric)),
        "nic_id": lambda: _each(fabric, _pci_id),
        "nic_pcie": lambda: _each(fabric, lambda nic: _narrowest_link(nic, hops)),
        "nic_numa": lambda: _spread(map(paths.numa_node, fabric)),
        "nic_firmware": lambda: _each(rails.all, lambda rail: rail.device.firmware.value),
        "nic_driver": lambda: _each(rails.all, lambda rail: _release(rail.device.driver_version, host)),
        "link_layer": lambda: _each(rails.all, lambda rail: rail.port.link_layer.value),
        "rails_up": lambda: _given(host.rdma, sum(rail.port.state.value == "ACTIVE" for rail in rails.all)),
        "rate": lambda: _each(rails.active, lambda rail: f"{rail.port.gbps.value:g} Gb/s"),
        "mtu": lambda: _each(rails.active, _mtu),
        **_qos(ports.all),
        "nccl_version": lambda: ".".join(map(str, setup.environment.found_version or ())) or None,
        "nccl_transport": lambda: choices.of(setup).transport.value,
        "nccl_nics": lambda: _given(choices.of(setup).transport, len(choices.of(setup).nics)),
        "nccl_bootstrap": lambda: _bootstrap(setup, rails, host),
    }
    found = ((key, _attempt(read)) for key, read in readers.items())
    return Inventory(
        facts={key: value if isinstance(value, dict) else str(value) for key, value in found if value is not None},
        settings=_attempt(lambda: _settings(setup, host.system.hostname.assuming(""))),
        cables=[_cable(rail, host) for rail in rails.all],
        machine=_machine(devices, rails),
    )


def _attempt(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except Unseen:
        return None


def _given(condition: Fact[object], value: T) -> T:
    require(condition)
    return value


def _each(devices: Iterable[T], read: Callable[[T], object]) -> Value | None:
    names: dict[str, list[str]] = {}
    for device in devices:
        try:
            if (value := read(device)) is not None:
                names.setdefault(str(value), []).append(str(device))
        except Unseen:
            continue
    return names if len(names) > 1 else next(iter(names), None)


def _system(host: Host) -> Readers:
    def sizes() -> list[tuple[int, int]]:
        # A node with no CPU is a GPU's own memory, and comes and goes with its driver.
        return [(len(node.cpus.value), node.memory_bytes.value) for node in host.numa.value.values() if node.cpus.value]

    return {
        "product": lambda: host.system.product.value,
        "bios": lambda: host.system.bios.value,
        "kernel": lambda: host.system.kernel.value,
        "numa_nodes": lambda: sum(bool(node.cpus.value) for node in host.numa.value.values()) or None,
        "cpus": lambda: sum(len(node.cpus.value) for node in host.numa.value.values()) or None,
        "memory_gib": lambda: sum(memory for _, memory in sizes()) >> 30 or None,
        "peer_memory": lambda: "loaded" if host.peer_memory.has_module.value else "not loaded",
    }


def _qos(ports: Sequence[RocePort]) -> Readers:
    def ecn(port: RocePort) -> str | None:
        sides = (port.congestion.reacts, port.congestion.notifies)
        states = [side[priority].value for side in sides for priority in port.priorities or range(8)]
        return "on" if all(states) else "partly off" if any(states) else "off"

    def dscp_table(port: RocePort) -> str | None:
        moved = [f"{dscp} to {to}" for dscp, to in sorted(port.qos.dscp_priorities.value.items()) if to != dscp >> 3]
        return (", ".join(moved) or "the default") if port.qos.trust.value == "dscp" else None

    def forced_class(port: RocePort) -> object:
        return "none" if port.congestion.forced_class.value is None else port.congestion.forced_class.value

    return {
        "trust": lambda: _each(ports, lambda port: port.qos.trust.value),
        "dscp_table": lambda: _each(ports, dscp_table),
        "pause": lambda: _each(ports, lambda port: port.qos.pause.value),
        "pfc": lambda: _each(ports, lambda port: spoken(port.qos.pfc.value)),
        "forced_class": lambda: _each(ports, forced_class),
        "ecn": lambda: _each(ports, ecn),
        "cnp_dscp": lambda: _each(ports, lambda port: port.congestion.cnp_dscp.value),
        "cnp_priority": lambda: _each(ports, lambda port: port.congestion.cnp_priority.value),
    }


def _release(version: Fact[str], host: Host) -> str:
    """A driver that comes with the kernel has no version, or the kernel's, which is a topic of its own."""
    return "the kernel's own" if version.absent or version.value == host.system.kernel.or_none() else version.value


def _gpu_driver(devices: Devices, host: Host) -> str:
    version = devices.vendor.driver_version
    # NVIDIA's has a version whenever it is loaded.
    return _release(version, host) if devices.vendor is host.amd.view else version.value


def _pci_id(device: Gpu | Nic) -> str:
    pci = pci_of(device).value
    return f"{pci.vendor.value:04x}:{pci.device.value:04x}"


def _narrowest_link(device: Gpu | Nic, hops: PcieHops) -> Link | None:
    def links() -> Iterator[Link]:
        for hop in hops.above(device):
            if hop.upper and not is_in_gpu_package(hop.upper) and not hop.lower.suspended:
                # An idle GPU slows its own link, so there the speed that it could reach counts.
                yield Link((hop.expected if hop.gpu else hop.lower.link).value.speed, hop.lower.link.value.width)

    is_asleep = pci_of(device).value.suspended
    return None if is_asleep else min(links(), key=lambda link: link.gbps, default=None)


def _spread(nodes: Iterable[int | None]) -> str | None:
    """As "4+4": how many devices each NUMA node has."""
    counts = Counter(nodes)
    return None if None in counts else "+".join(str(counts[node]) for node in sorted(counts, key=str)) or None


def _mtu(rail: Rail) -> int | None:
    if rail.port.link_layer.value == ETHERNET:
        return rail.netdev.mtu.value if rail.netdev else None
    return rail.mtu.value


def _bootstrap(setup: NcclSetup, rails: Rails, host: Host) -> str:
    if (interface := chosen_interface(setup)) is None or not reaches_other_hosts(interface):
        return "none that reaches other hosts"
    if any(rail.port.netdev == interface.name for rail in rails.all):
        return "on a rail"
    return "on another RDMA NIC" if interface.name in host.netdevs else "on a plain NIC"


def _settings(setup: NcclSetup, hostname: str) -> dict[str, str]:
    def general(value: str) -> str:
        return value.replace(hostname.partition(".")[0], "%h") if hostname and "/" in value else value

    return {
        name: general(setting.value)
        for name, setting in setup.settings.values.items()
        if name.startswith(("NCCL_", "RCCL_", "FI_PROVIDER")) and not name.endswith(_OWN_TO_A_HOST)
    }


def _cable(rail: Rail, host: Host) -> tuple[str, str, str | None, str | None]:
    place = f"{rail.nic.bdf or rail.nic.name}/{rail.port.number}"
    ends = [end for member in rail.members if (end := host.neighbours.assuming({}).get(member.name))]
    if not ends or len(ends) < len(rail.members):
        return place, str(rail), None, None
    return place, str(rail), " + ".join(sorted({end.switch for end in ends})), ends[0].port if len(ends) == 1 else None


def _machine(devices: Devices, rails: Rails) -> int | None:
    import zlib

    serials = [gid.address.hex() for rail in rails.all if (gid := rail.port.gids.assuming({}).get(0))]
    serials = [gpu.details.uuid for gpu in devices.gpus if gpu.details and gpu.details.uuid] or serials
    return zlib.crc32(serials[0].encode(errors="replace")) if serials else None
