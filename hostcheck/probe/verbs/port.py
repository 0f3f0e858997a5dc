"""An RDMA port that is open through pyverbs, addressed as a job would address it."""

from collections.abc import Mapping
from typing import Any

from pyverbs import addr, device, pd

from hostcheck.probe.protocol import Marking

# pyverbs has moved its constants between releases, so this package states their values, which are part of the ABI.
LOCAL_WRITE, REMOTE_WRITE = 1, 2
_HOP_LIMIT = 64
_ECN_BITS, _ECN_CAPABLE = 3, 2


class Port:
    """One port, with the GID, traffic class and service level that a job would use on it."""

    def __init__(self, name: str, number: int, marking: Marking) -> None:
        self.context = device.Context(name=name)
        self.domain = pd.PD(self.context)
        self.number, self.marking = number, marking
        attributes = self.context.query_port(number)
        self.mtu: int = 128 << attributes.active_mtu
        self.address: dict[str, Any] = {"lid": attributes.lid, "gid": marking.gid}

    def route_to(self, address: Mapping[str, Any], flow_label: int = 0) -> Any:
        """Return the attributes of the way to another port's `address`."""
        if self.marking.gid_index is None:
            return addr.AHAttr(dlid=address["lid"], sl=self.marking.service_level, port_num=self.number)
        # A NIC marks a job's packets as capable of ECN by itself, but it does not mark datagrams.
        traffic_class = self.marking.traffic_class & ~_ECN_BITS | _ECN_CAPABLE
        gid = addr.GID(address["gid"])
        route = addr.GlobalRoute(gid, flow_label, self.marking.gid_index, _HOP_LIMIT, traffic_class)
        return addr.AHAttr(sl=self.marking.service_level, is_global=1, port_num=self.number, gr=route)
