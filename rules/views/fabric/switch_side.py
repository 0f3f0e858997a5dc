"""What the switch says of its end of a cable, over LLDP or through the NIC's own DCBX."""

from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.qos import Qos, dscp_priorities_in, roce_priority_in
from hostcheck.rules.views.fabric.rails import ROCE_HEADER_BYTES, switch_of

NOT_HEARD = "no LLDP frame came from the switch (use --lldp 35, or run lldpd)"
TELLS_NO_PFC = "the switch does not advertise its PFC settings (turn on DCBX there)"


class SwitchSide(NamedTuple):
    name: str | None  # as "leaf-0 port Ethernet27"
    pfc: Fact[tuple[int, ...]]
    is_willing: bool  # it offers to take over the host's PFC, so what it tells may not be what it does
    roce_priority: int | None  # that it names for RoCE's UDP port
    dscp_priorities: Mapping[int, int]
    frame_bytes: int | None
    is_a_host: bool = False  # LLDP shows that the cable goes straight to another host

    @property
    def has_spoken(self) -> bool:
        return self.pfc.known and not self.is_willing

    def lacks(self, priority: int) -> bool:
        """Tell whether the switch is known to have no PFC on this priority."""
        return self.has_spoken and priority not in self.pfc.value

    def carries(self, rdma_mtu: int) -> bool:
        """Tell whether packets of this RDMA MTU fit the switch port. An unknown frame size counts as large enough."""
        return self.frame_bytes is None or rdma_mtu + ROCE_HEADER_BYTES <= self.frame_bytes

    def __str__(self) -> str:
        return self.name or "the switch port"


def switch_side(host: Host, netdev: str, qos: Qos) -> SwitchSide:
    neighbour, name = host.neighbours.assuming({}).get(netdev), switch_of(host, netdev)
    pfc: Fact[tuple[int, ...]]
    if neighbour and neighbour.pfc is not None:
        pfc = Known(neighbour.pfc, f"LLDP from {name}")
    elif qos.peer_pfc.known:
        pfc = Known(qos.peer_pfc.value, f"DCBX from {name or f'the switch port of {netdev}'}")
    else:
        pfc = Unknown(f"LLDP on {netdev}", TELLS_NO_PFC if neighbour else NOT_HEARD)
    apps = (neighbour.apps if neighbour else ()) or qos.peer_apps.assuming(())
    return SwitchSide(
        name,
        pfc,
        neighbour is not None and neighbour.is_willing,
        roce_priority_in(apps),
        dscp_priorities_in(apps),
        neighbour.frame_bytes if neighbour else None,
        neighbour is not None and neighbour.is_host,
    )
