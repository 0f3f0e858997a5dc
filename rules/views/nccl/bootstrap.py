"""The IP interface over which NCCL's ranks find each other."""

from hostcheck.collectors.job.name_lists import select_interfaces
from hostcheck.collectors.nic.interfaces import Interface
from hostcheck.rules.views.nccl.setups import NcclSetup

SETTING = "NCCL_SOCKET_IFNAME"
_HOST_ONLY_NAMES = ("docker", "virbr", "br-", "podman", "cni", "lxcbr", "lxdbr", "veth", "nodelocaldns", "kube-ipvs")


def chosen_interface(setup: NcclSetup) -> Interface | None:
    interfaces, text = setup.environment.interfaces.value, setup.settings.text
    names = select_interfaces(interfaces, text(SETTING), text("NCCL_SOCKET_FAMILY"), setup.environment.version)
    return next((interface for interface in interfaces if interface.name in names[:1]), None)


def reaches_other_hosts(interface: Interface) -> bool:
    return (
        interface.is_running
        and interface.has_outside_address
        and interface.name != "lo"
        and not interface.name.startswith(_HOST_ONLY_NAMES)
    )


def best_interface(setup: NcclSetup) -> Interface | None:
    """NCCL's own choice if that is sound, else the first that is."""
    candidates = (chosen_interface(setup), *setup.environment.interfaces.value)
    return next((interface for interface in candidates if interface and reaches_other_hosts(interface)), None)
