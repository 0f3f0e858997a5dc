from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, unchecked
from hostcheck.rules.views.topology.devices import Devices, Nic
from hostcheck.rules.views.topology.roles import Roles


@rule("rdma-guid-missing", scope="config")
def zero_guid(devices: Devices, roles: Roles, host: Host) -> Iterator[Finding | Unchecked]:
    """A ConnectX virtual function that is in use has no node GUID.

    This is a note. NCCL works, but programs that connect through rdma_cm fail or crash.
    """
    cards = [nic for nic in devices.nics if nic.rdma and nic.rdma.driver == "mlx5" and host.has_rdma_sysfs]
    in_use = [nic for nic in cards if roles.of(nic) == "fabric" or _has_address(nic)]
    if not in_use:
        require(devices.all_nics_seen)
        raise NotApplicable
    for nic in in_use:
        assert nic.rdma
        if not nic.rdma.has_guid.known:
            yield unchecked(nic, nic.rdma.has_guid)
        elif not nic.rdma.has_guid.value:
            setting = "mac ADDRESS" if nic.link_layer == ETHERNET else "node_guid GUID"
            yield info(
                nic,
                "the node GUID is zero, so programs that connect through rdma_cm fail or crash",
                evidence=[f"{nic.rdma.has_guid.origin} is all zeros"],
                fix=f"On the host that owns the card, run `ip link set PORT vf NUMBER {setting}`. "
                "Then unbind the virtual function from its driver, and bind it again.",
            )


def _has_address(nic: Nic) -> bool:
    return any(gid.is_routable for port in nic.ports for gid in port.gids.assuming({}).values())
