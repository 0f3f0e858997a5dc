"""Cards like the fabric NICs that are on the PCI bus, but have no RDMA device here."""

from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.jobs import LAUNCHERS
from hostcheck.collectors.rdma import CLASS
from hostcheck.rules.history import History
from hostcheck.rules.inputs import view
from hostcheck.rules.views.devices import PASS_THROUGH_DRIVERS, Devices, Nic
from hostcheck.rules.views.roles import Roles

IN_A_CONTAINER = "an RDMA device may be in a container's namespace"


class StrayNics(NamedTuple):
    lost: tuple[Nic, ...]
    moved: tuple[Nic, ...]  # for all that can be seen, into a container or a guest


@view
def stray_nics(host: Host, devices: Devices, roles: Roles, history: History) -> StrayNics:
    # A bond's other members, and a card's second function, need no RDMA device of their own.
    in_use = {nic.pci.card for nic in devices.nics if nic.pci}
    in_use |= {netdev.bdf.rpartition(".")[0] for netdev in host.netdevs.values() if netdev.bdf}
    remembered = {seen.bdf: seen.name for seen in history.devices if seen.kind == "nic"}
    present, models = {nic.bdf for nic in devices.nics}, {nic.model for nic in roles.fabric} - {None}
    has_containers = host.processes.runs("kubelet", *LAUNCHERS - {"slurmd"}).get(True)
    lost: list[Nic] = []
    moved: list[Nic] = []
    for bdf, device in host.pci.get({}).items() if host.rdma.known else ():
        nic = Nic(remembered.get(bdf, bdf), bdf, device, None)
        is_like_a_rail = device.card not in in_use and not device.physical_function and nic.model in models
        if bdf not in present and (bdf in remembered or is_like_a_rail):
            is_moved = device.driver.get() in PASS_THROUGH_DRIVERS or (has_containers and not device.driver.absent)
            (moved if is_moved or host.rdma.origin != CLASS else lost).append(nic)
    return StrayNics(tuple(lost), tuple(moved))
