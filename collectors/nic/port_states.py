"""The few files that show whether the RDMA devices, their ports and their interfaces are as they were."""

from collections.abc import Iterable, Mapping

from hostcheck.collectors.machine.pci_sysfs import RDMA_CLASS
from hostcheck.collectors.nic import netdev
from hostcheck.collectors.nic.rdma_records import RdmaDevice
from hostcheck.collectors.sources.base import Source

PortStates = Mapping[str, object]  # by path; None where it cannot be read


def read_port_states(source: Source, devices: Iterable[RdmaDevice], netdevs: Iterable[str]) -> PortStates:
    paths = [
        f"{RDMA_CLASS}/{device.name}/ports/{port.number}/{name}"
        for device in devices
        if not device.is_internal
        for port in device.ports
        for name in ("state", "phys_state", "rate")
    ]
    paths += [f"{netdev.CLASS}/{each}/{name}" for each in netdevs for name in ("ifindex", "mtu", "operstate")]
    return {
        RDMA_CLASS: source.listing(RDMA_CLASS).or_none(),
        **{path: source.attribute(path).or_none() for path in paths},
    }
