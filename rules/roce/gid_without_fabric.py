"""`roce-gid-invalid` on a host that has no fabric NIC, where NCCL takes a slow RoCE port for want of a better one."""

from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, critical
from hostcheck.rules.roce.gid_invalid import unusable
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from hostcheck.rules.views.nccl.pods import gids_of
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.roles import Roles

_SWITCH = "NCCL_IB_DISABLE"


@unusable.also()
def on_the_only_ports(
    setup: NcclSetup, choices: TransportChoices, roles: Roles, host: Host
) -> Iterator[Finding | Unchecked]:
    ports = [] if roles.fabric else choices.of(setup).ports
    roce = [
        (nic, port) for nic, port in ports if port.link_layer.value == ETHERNET and nic.rdma and not nic.rdma.is_iwarp
    ]
    if not roce:
        raise NotApplicable
    for nic, port in roce:
        table = gids_of(nic, port, setup, host)
        index = choose_gid(table, ETHERNET, setup.settings, setup.environment.version)
        if (gid := table.get(index)) and gid.is_routable_v2:
            continue
        usable = [at for at, each in table.items() if each.is_routable_v2]
        setting = setup.variables.gid_index
        repair = f"set {setting}={usable[0]} {setup.where(setting)}" if usable else "give its interface an IP address"
        finding = critical(
            nic,
            f"{setup.environment.name} will use this RoCE port rather than TCP, "
            f"but GID {index} is not a routable RoCE v2 address, so connections are likely to fail",
            evidence=[f"{port.gids.origin}/{index}: {gid or 'empty'}", "the host has no faster RDMA port"],
            fix=f"If the port is meant for RoCE, {repair}. If not, set {_SWITCH}=1 {setup.where(_SWITCH)} to use TCP.",
            kind="no-fabric",
        )
        yield setup.graded(finding, _SWITCH, setup.variables.devices)
