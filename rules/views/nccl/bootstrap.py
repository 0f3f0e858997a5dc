"""The IP interfaces over which NCCL's ranks find each other, and send their data if they use TCP."""

import re

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.job.name_lists import select_interfaces
from hostcheck.collectors.libraries import NCCL
from hostcheck.collectors.nic.interfaces import Interface
from hostcheck.rules.views.nccl.setups import NcclSetup

SETTING, ROOT_SETTING = "NCCL_SOCKET_IFNAME", "NCCL_COMM_ID"
_HOST_ONLY_NAMES = (
    *("docker", "virbr", "br-", "podman", "cni", "lxcbr", "lxdbr", "veth"),
    *("nodelocaldns", "kube-ipvs", "pod-id-link"),
)


def deciding_setting(setup: NcclSetup) -> str:
    """Return the name of the setting that chooses the bootstrap interface."""
    return ROOT_SETTING if ROOT_SETTING in setup.settings.values else SETTING


def chosen_interface(setup: NcclSetup) -> Interface | None:
    """Return the interface that NCCL bootstraps over, or None if it finds none."""
    if deciding_setting(setup) == ROOT_SETTING:
        return _in_subnet_of_root(setup)
    return next(iter(_chosen_by_name(setup)), None)


def data_interfaces(setup: NcclSetup) -> list[Interface]:
    """Return the interfaces over which NCCL's TCP transport spreads its connections."""
    by_name = _chosen_by_name(setup)
    is_settled = setup.settings.text(SETTING) or any(each.name.startswith("ib") for each in by_name)
    if is_settled or deciding_setting(setup) == SETTING:
        return by_name
    near_root = _in_subnet_of_root(setup)
    return [near_root] if near_root else by_name


def _chosen_by_name(setup: NcclSetup) -> list[Interface]:
    interfaces, text = {each.name: each for each in setup.environment.interfaces.value}, setup.settings.text
    wanted, family = text(SETTING), text("NCCL_SOCKET_FAMILY")
    names = select_interfaces(list(interfaces.values()), wanted, family, setup.environment.version)
    return [interfaces[name] for name in names]


def root_host(setup: NcclSetup) -> str:
    """Return the address or host name in NCCL_COMM_ID, which is HOST:PORT or [IPV6]:PORT."""
    value = setup.settings.known_text(ROOT_SETTING) or ""
    return re.split(r"[]%]", value[1:])[0] if value.startswith("[") else value.partition(":")[0]


def inverts_subnet_test(setup: NcclSetup) -> bool:
    """Return whether this release takes the first IPv4 interface that is not in the subnet of NCCL_COMM_ID."""
    environment = setup.environment
    return environment.library is NCCL and (2, 29) <= environment.version < (2, 30) and ":" not in root_host(setup)


def _in_subnet_of_root(setup: NcclSetup) -> Interface | None:
    import ipaddress

    if not root_host(setup):
        return None
    try:
        root = ipaddress.ip_address(root_host(setup))
    except ValueError:
        raise Unseen(setup.setting_line(ROOT_SETTING), "hostcheck does not look up host names") from None
    for interface in setup.environment.interfaces.value:
        for subnet in (ipaddress.ip_network(address, strict=False) for address in interface.addresses):
            if subnet.version == root.version and (root in subnet) != inverts_subnet_test(setup):
                return interface
    return None


def reaches_other_hosts(interface: Interface) -> bool:
    return (
        interface.is_running
        and interface.has_outside_address
        and interface.name != "lo"
        and not interface.name.startswith(_HOST_ONLY_NAMES)
    )


def shared_address(interface: Interface) -> str | None:
    """Return an IPv4 address of the interface that every host has, so that a peer would connect to itself."""
    is_host_only = interface.name == "lo" or interface.name.startswith(_HOST_ONLY_NAMES)
    for address in interface.addresses:
        if ":" in address:
            continue
        # A link-local /16 was negotiated on a cable, and is unique there. Any other was set for a local service.
        if is_host_only or (address.startswith("169.254.") and not address.endswith("/16")):
            return address
    return None


def best_interface(setup: NcclSetup) -> Interface | None:
    """Return an interface that reaches other hosts, and prefer the one that NCCL would choose by name."""
    candidates = (*_chosen_by_name(setup)[:1], *setup.environment.interfaces.value)
    return next(filter(reaches_other_hosts, candidates), None)
