"""What nvidia-smi says of the GPUs' health, and the board that they are on."""

from hostcheck.collectors.fact import Fact, Unknown
from hostcheck.collectors.gpu.tools.nvidia_query import Health
from hostcheck.collectors.host import Host
from hostcheck.rules.views.topology.devices import PASS_THROUGH_DRIVERS, Devices, Gpu

_HGX_BLACKWELL = (0x2901, 0x3182)  # B200 and B300, whose switches are not on the PCI bus


def health_of(gpu: Gpu, host: Host) -> Fact[Health]:
    listed = host.nvidia.health
    if listed.known and gpu.bdf not in listed.value:
        return Unknown(listed.origin, "nvidia-smi does not list this GPU")
    return listed.map(lambda health: health[gpu.bdf or ""])


def has_switched_baseboard(host: Host, devices: Devices) -> bool:
    """The GPUs' NVSwitches are this host's to manage."""
    if not devices.gpus:
        return False
    switches = [device for device in host.pci.assuming({}).values() if device.is_nvswitch]
    if switches:
        return any(switch.driver.or_none() not in PASS_THROUGH_DRIVERS for switch in switches)
    if any(nic.rdma and nic.rdma.is_internal for nic in devices.nics):
        return True
    own = [gpu.pci for gpu in devices.gpus if gpu.pci and gpu.pci.driver.or_none() not in PASS_THROUGH_DRIVERS]
    return devices.is_guest.or_none() is False and any(pci.device.or_none() in _HGX_BLACKWELL for pci in own)


def clock_counts(host: Host) -> dict[str, dict[str, int]]:
    """What held each GPU's clocks down, for a later run to see whether it lasts."""
    counts: dict[str, dict[str, int]] = {}
    if host.nvidia.read_at is not None:
        for bdf, health in host.nvidia.health.assuming({}).items():
            active = {f"{reason} active": 1 for reason, fact in health.clocks.slowdowns.items() if fact.or_none()}
            counts[f"gpu {bdf}"] = {"read at": int(host.nvidia.read_at), **health.clocks.microseconds, **active}
    return counts


def nvlink_clique(host: Host) -> tuple[str, str] | None:
    """Return the domain and the clique of the host's GPUs, if they are known to reach other hosts by NVLink."""
    fabrics = (health.fabric.or_none() for health in host.nvidia.health.assuming({}).values())
    joined = (each for each in fabrics if each and each.state == "Completed")
    return min(((each.domain, each.clique) for each in joined if each.domain), default=None)
