"""The facts in which `compare` compares hosts. A cause comes before the fields that it explains."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from hostcheck.collectors.fact import Fact, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.numa import NumaNode
from hostcheck.collectors.machine.pci import Link
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.rules.views.fabric.lossless import RocePort, spoken
from hostcheck.rules.views.fabric.rails import RDMA_MTUS, ActiveRail, Rail, Rails
from hostcheck.rules.views.nccl.bootstrap import chosen_interface, reaches_other_hosts
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.software import NO_PLUGIN, Software
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.pcie_hops import PcieHops, is_in_gpu_package
from hostcheck.rules.views.topology.placement import PlacedGpu
from hostcheck.rules.views.topology.roles import Roles

_SOFTWARE = "Install the same release everywhere, and find out why the rollout missed some hosts."
_FIRMWARE = "Flash the same firmware everywhere, and reboot."
_BIOS = "Compare the BIOS settings with those of a host of the same kind."
_LOST = "Look for the device in lspci and the kernel log; reseat or replace it."
_SLOTS = "Install the NICs in the same slots on every host."
_QOS = "Run `hostcheck qos` there and on another host, and make the right setting persistent."
_SWITCH = "Configure the switch ports like those of the other hosts. `hostcheck qos` on the host names the ports."
NCCL_ADVICE = "Run `hostcheck nccl` there and on another host, and make nccl.conf and the environment the same."
_PFC_RULES = ("pfc-disabled", "pfc-global-pause", "pfc-priority-mismatch", "qos-inconsistent")
_RDMA_SWITCHES = ("NCCL_IB_DISABLE", "NCCL_NET")

F = TypeVar("F", bound=Callable[..., object])


class DriftField(NamedTuple):
    """One key of a report's inventory."""

    title: str
    advice: str
    explained_by: Sequence[str]
    read: Callable[..., object]
    tolerance: float = 0
    is_compared: bool = True
    repeats: Sequence[str] = ()


FIELDS: dict[str, DriftField] = {}  # by key


def drift_field(
    key: str,
    title: str,
    advice: str,
    *,
    explained_by: Sequence[str] = (),
    tolerance: float = 0,
    is_compared: bool = True,
    repeats: Sequence[str] = (),
) -> Callable[[F], F]:
    """The function's arguments are handed over as a rule's are. It gives None where the field does not apply.

    explained_by  earlier fields, or NCCL settings: a host that differs in one of them is not flagged for this too
    tolerance     the share by which whole numbers may differ and still count as the same
    is_compared   false for a field that only sorts hosts into groups
    repeats       the rules whose alarm on a host says the same, so that `compare` folds the drift into it
    """

    def declare(read: F) -> F:
        FIELDS[key] = DriftField(title, advice, explained_by, read, tolerance, is_compared, repeats)
        return read

    return declare


@drift_field("product", "product", "", is_compared=False)
def product(host: Host) -> str:
    return host.system.product.value


@drift_field("cpu_model", "CPU model", "", is_compared=False)
def cpu_model(host: Host) -> str:
    return host.installed.cpu_model.value.strip().removeprefix("cpu:type:")


@drift_field("bios", "BIOS", "Flash the same BIOS everywhere, and restore its settings.")
def bios(host: Host) -> str:
    return host.system.bios.value


@drift_field("kernel", "kernel", _SOFTWARE)
def kernel(host: Host) -> str:
    return host.system.kernel.value


@drift_field("numa_nodes", "NUMA node count", f"{_BIOS} Sub-NUMA clustering and NPS set it.")
def numa_nodes(host: Host) -> int | None:
    return len(_cpu_nodes(host)) or None


@drift_field("cpus", "CPU count", f"{_BIOS} SMT may be off, or CPUs offline.")
def cpus(host: Host) -> int | None:
    return sum(len(node.cpus.value) for node in _cpu_nodes(host)) or None


# Firmware and the kernel keep a little back, and not the same on each host. One module of 32 is 3 %.
@drift_field(
    "memory_gib",
    "memory in GiB",
    "Look for a failed memory module in the BMC's log.",
    tolerance=0.015,
    repeats=["numa-memory-imbalance"],
)
def memory_gib(host: Host) -> int | None:
    return sum(node.memory_bytes.value for node in _cpu_nodes(host)) >> 30 or None


@drift_field("gpus", "GPU count", _LOST, repeats=["device-missing"])
def gpus(devices: Devices) -> int:
    require(devices.all_gpus_seen)
    return len(devices.gpus)


@drift_field("gpu_id", "GPU model", "Install GPUs of one model.", explained_by=["gpus"])
def gpu_id(gpu: Gpu) -> str:
    return _pci_id(gpu)


@drift_field("gpu_driver", "GPU driver", _SOFTWARE, explained_by=["gpus"])
def gpu_driver(devices: Devices, host: Host) -> str:
    version = devices.vendor.driver_version
    # NVIDIA's has a version whenever it is loaded.
    return _release(version, host) if devices.vendor is host.amd.view else version.value


@drift_field("gpu_firmware", "GPU VBIOS", _FIRMWARE, explained_by=["gpu_id"])
def gpu_firmware(gpu: Gpu) -> str | None:
    return gpu.details and gpu.details.firmware


@drift_field(
    "gpu_pcie",
    "GPU PCIe link",
    f"{_BIOS} If they agree, reseat the GPU.",
    explained_by=["gpus"],
    repeats=["pcie-link-degraded"],
)
def gpu_pcie(gpu: Gpu, hops: PcieHops) -> Link | None:
    return _narrowest_link(gpu, hops)


@drift_field("gpu_numa", "GPUs per NUMA node", _BIOS, explained_by=["gpus", "numa_nodes"])
def gpu_numa(devices: Devices, paths: Paths) -> str | None:
    return _spread(map(paths.numa_node, devices.gpus))


@drift_field(
    "iommu",
    "IOMMU mode",
    "Compare the kernel's command line, and the BIOS settings.",
    explained_by=["gpus"],
    repeats=["iommu-translation"],
)
def iommu(gpu: Gpu) -> str:
    return pci_of(gpu).value.iommu_type.if_absent("off").value


@drift_field(
    "peer_memory",
    "peer-memory module",
    "Load it at boot on all hosts, or on none.",
    explained_by=["gpus", "gpu_driver"],
    repeats=["gpudirect-unavailable"],
)
def peer_memory(host: Host) -> str:
    return "loaded" if host.peer_memory.has_module.value else "not loaded"


@drift_field("nics", "fabric NIC count", _LOST, repeats=["device-missing"])
def nics(devices: Devices, roles: Roles) -> int:
    require(devices.all_nics_seen)
    return len(roles.fabric)


@drift_field("nic_id", "NIC model", "Install NICs of one model.", explained_by=["nics"])
def nic_id(nic: Nic) -> str:
    return _pci_id(nic)


@drift_field("nic_firmware", "NIC firmware", _FIRMWARE, explained_by=["nic_id"], repeats=["rdma-firmware-mismatch"])
def nic_firmware(rail: Rail) -> str:
    return rail.device.firmware.value


@drift_field("nic_driver", "NIC driver", _SOFTWARE, explained_by=["nic_id"])
def nic_driver(rail: Rail, host: Host) -> str:
    return _release(rail.device.driver_version, host)


@drift_field(
    "nic_pcie",
    "NIC PCIe link",
    f"{_BIOS} If they agree, reseat the NIC.",
    explained_by=["nic_id"],
    repeats=["pcie-link-degraded"],
)
def nic_pcie(nic: Nic, hops: PcieHops) -> Link | None:
    return _narrowest_link(nic, hops)


@drift_field(
    "nic_numa",
    "NICs per NUMA node",
    _SLOTS,
    explained_by=["nics", "numa_nodes"],
    repeats=["gpu-nic-root-mismatch", "gpu-nic-imbalance", "numa-unknown"],
)
def nic_numa(roles: Roles, paths: Paths) -> str | None:
    return _spread(map(paths.numa_node, roles.fabric))


@drift_field(
    "gpu_paths",
    "GPU to NIC path",
    _SLOTS,
    explained_by=["gpus", "nics", "nic_numa", "numa_nodes"],
    repeats=["gpu-nic-root-mismatch", "gpu-nic-imbalance"],
)
def gpu_paths(placed: PlacedGpu) -> str:
    return placed.path.value


@drift_field("link_layer", "link layer", "Set the ports' link type in the NIC's firmware.", explained_by=["nic_id"])
def link_layer(rail: Rail) -> str:
    return rail.port.link_layer.value


@drift_field(
    "rails_up",
    "active rail count",
    "Check the cable and the switch port of the rail that is down.",
    explained_by=["nics"],
    repeats=["rdma-port-down", "device-missing"],
)
def rails_up(host: Host, rails: Rails) -> int:
    require(host.rdma)
    return sum(rail.port.state.value == "ACTIVE" for rail in rails.all)


@drift_field(
    "rate",
    "link rate",
    "Check the cables, and the speed of the switch ports.",
    explained_by=["nic_id"],
    repeats=["rdma-rate-degraded"],
)
def rate(rail: ActiveRail) -> str:
    return f"{rail.port.gbps.value:g} Gb/s"


@drift_field(
    "mtu",
    "MTU",
    "Set the same MTU on every rail, and make the change persistent.",
    explained_by=["link_layer"],
    repeats=["roce-mtu"],
)
def mtu(rail: ActiveRail) -> int | None:
    if rail.port.link_layer.value == ETHERNET:
        return rail.netdev.mtu.value if rail.netdev else None
    return rail.mtu.value


@drift_field("trust", "QoS trust", _QOS, repeats=_PFC_RULES)
def trust(port: RocePort) -> str:
    return port.qos.trust.value


@drift_field("dscp_table", "DSCP mapping", _QOS, explained_by=["trust"], repeats=_PFC_RULES)
def dscp_table(port: RocePort) -> str | None:
    if port.qos.trust.value != "dscp":
        return None
    moved = [f"{dscp} to {to}" for dscp, to in sorted(port.qos.dscp_priorities.value.items()) if to != dscp >> 3]
    return ", ".join(moved) or "the default"


@drift_field("pause", "global pause", _QOS, repeats=_PFC_RULES)
def pause(port: RocePort) -> str:
    return str(port.qos.pause.value)


@drift_field("pfc", "PFC on", _QOS, explained_by=["pause"], repeats=_PFC_RULES)
def pfc(port: RocePort) -> str:
    return spoken(port.qos.pfc.value)


@drift_field("switch_pfc", "the switch's PFC for RoCE on", _SWITCH, explained_by=["pfc"])
def switch_pfc(port: RocePort) -> str | None:
    """Report only the switch's PFC for the RoCE priority, because the other priorities do not affect RoCE."""
    if not port.switch.has_spoken:
        return None
    return spoken([] if port.switch_priority is None else [port.switch_priority])


@drift_field("switch_mtu", "the largest RDMA MTU that fits the switch", _SWITCH, explained_by=["mtu"])
def switch_mtu(port: RocePort) -> int | None:
    """Report the RDMA MTU that fits, because vendors count the frame size differently."""
    return next(filter(port.switch.carries, RDMA_MTUS), None) if port.switch.frame_bytes else None


@drift_field("forced_class", "forced traffic class", _QOS, repeats=_PFC_RULES)
def forced_class(port: RocePort) -> int | str:
    forced = port.congestion.forced_class.value
    return "none" if forced is None else forced


@drift_field("ecn", "ECN", _QOS, repeats=["ecn-disabled"])
def ecn(port: RocePort) -> str:
    sides = (port.congestion.reacts, port.congestion.notifies)
    states = [side[priority].value for side in sides for priority in port.priorities or range(8)]
    if all(states):
        return "on"
    return "partly off" if any(states) else "off"


@drift_field("cnp_dscp", "CNP DSCP", _QOS, repeats=["qos-inconsistent"])
def cnp_dscp(port: RocePort) -> int:
    return port.congestion.cnp_dscp.value


@drift_field("cnp_priority", "CNP priority", _QOS, repeats=["qos-inconsistent"])
def cnp_priority(port: RocePort) -> int:
    return port.congestion.cnp_priority.value


@drift_field("nccl_version", "NCCL version", _SOFTWARE)
def nccl_version(setups: NcclSetups) -> str | None:
    return ".".join(map(str, setups.all[0].environment.found_version or ())) or None


@drift_field("rocm", "ROCm", _SOFTWARE)
def rocm(software: Software) -> str | None:
    return _library(software, "rocm")


@drift_field("efa_installer", "EFA installer", _SOFTWARE)
def efa_installer(software: Software) -> str | None:
    return _library(software, "efa-installer")


@drift_field("rdma_core", "rdma-core", _SOFTWARE, explained_by=["efa_installer"])
def rdma_core(software: Software) -> str | None:
    return _library(software, "rdma-core")


@drift_field(
    "nccl_plugin",
    "network plugin",
    "Install the same plugin everywhere, on the loader's path.",
    explained_by=["NCCL_NET_PLUGIN"],
    repeats=["nccl-tcp-fallback"],
)
def nccl_plugin(software: Software, devices: Devices) -> str | None:
    plugin = software.stacks[0].plugin
    # The EFA installer leaves it to a login shell to put the plugin on the path.
    is_installed = any(nic.rdma.plugin.known for nic in devices.nics if nic.rdma)
    return "Libfabric" if plugin == NO_PLUGIN and is_installed else plugin


@drift_field("aws_ofi_nccl", "aws-ofi-nccl", _SOFTWARE, explained_by=["efa_installer", "nccl_plugin"])
def aws_ofi_nccl(software: Software) -> str | None:
    return _library(software, "aws-ofi-nccl")


@drift_field("libfabric", "Libfabric", _SOFTWARE, explained_by=["efa_installer", "nccl_plugin"])
def libfabric(software: Software) -> str | None:
    return _library(software, "libfabric")


@drift_field(
    "nccl_transport",
    "NCCL transport",
    NCCL_ADVICE,
    explained_by=["nics", "rails_up", "nccl_plugin", *_RDMA_SWITCHES],
    repeats=["nccl-tcp-fallback"],
)
def nccl_transport(setups: NcclSetups, choices: TransportChoices) -> str:
    return choices.of(setups.all[0]).transport.value


@drift_field(
    "nccl_nics",
    "NCCL's NIC count",
    NCCL_ADVICE,
    explained_by=["nics", "rails_up", "nccl_plugin", "nccl_transport", *_RDMA_SWITCHES],
    repeats=["nccl-hca-selection", "nccl-tcp-fallback"],
)
def nccl_nics(setups: NcclSetups, choices: TransportChoices) -> int:
    choice = choices.of(setups.all[0])
    require(choice.transport)
    return len(choice.nics)


@drift_field(
    "nccl_bootstrap",
    "NCCL's bootstrap interface",
    NCCL_ADVICE,
    explained_by=["nics"],
    repeats=["nccl-socket-interface"],
)
def nccl_bootstrap(setups: NcclSetups, rails: Rails, host: Host) -> str:
    if (interface := chosen_interface(setups.all[0])) is None or not reaches_other_hosts(interface):
        return "none that reaches other hosts"
    if any(rail.port.netdev == interface.name for rail in rails.all):
        return "on a rail"
    return "on another RDMA NIC" if interface.name in host.netdevs else "on a plain NIC"


def _library(software: Software, component: str) -> str | None:
    return next((release.text for release in software.stacks[0].releases.get(component, ())), None)


def _cpu_nodes(host: Host) -> list[NumaNode]:
    """Return the NUMA nodes with CPUs. A node without one is GPU memory, which comes and goes with the driver."""
    return [node for node in host.numa.value.values() if node.cpus.value]


def _release(version: Fact[str], host: Host) -> str:
    """Return a driver's release. An in-kernel driver has none, or the kernel's, which is a separate field."""
    return "the kernel's own" if version.absent or version.value == host.system.kernel.or_none() else version.value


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
    """Say how many devices each NUMA node has, as in "4+4"."""
    counts = Counter(nodes)
    return None if None in counts else "+".join(str(counts[node]) for node in sorted(counts, key=str)) or None
