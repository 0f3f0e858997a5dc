"""The few files that show whether the RDMA devices, their ports and their interfaces are as they were."""

from collections.abc import Mapping

from hostcheck.collectors.host import Host
from hostcheck.collectors.nic import netdev, rdma
from hostcheck.collectors.sources.base import Source

Pulse = Mapping[str, object]  # by path; None where it cannot be read


def read_pulse(source: Source, host: Host) -> Pulse:
    paths = [
        f"{rdma.CLASS}/{device.name}/ports/{port.number}/{name}"
        for device in host.rdma.get(())
        if not device.is_internal
        for port in device.ports
        for name in ("state", "phys_state", "rate")
    ]
    paths += [f"{netdev.CLASS}/{each}/{name}" for each in host.netdevs for name in ("ifindex", "mtu", "operstate")]
    return {rdma.CLASS: source.listing(rdma.CLASS).get(), **{path: source.attribute(path).get() for path in paths}}
