"""Cards like the fabric NICs that are on the PCI bus, but have no RDMA device here."""

from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.job.processes import LAUNCHERS
from hostcheck.rules.history import History
from hostcheck.rules.inputs import view
from hostcheck.rules.views.topology.devices import Devices, Nic, cards_without_device
from hostcheck.rules.views.topology.roles import Roles

IN_A_CONTAINER = "an RDMA device may be in a container's namespace"


class StrayNics(NamedTuple):
    """Cards that should be rails, and have no RDMA device here."""

    lost: tuple[Nic, ...]
    moved: tuple[Nic, ...]  # for all that can be seen, into a container or a guest


@view
def stray_nics(host: Host, devices: Devices, roles: Roles, history: History) -> StrayNics:
    unused = {device.bdf for device in cards_without_device(host, devices.nics)}
    # With no RDMA device at all, nccl-tcp-fallback has the cause.
    rails = roles.fabric or (roles.idle if devices.nics else ())
    remembered = {seen.bdf: seen.name for seen in history.devices if seen.kind == "nic"}
    present, models = {nic.bdf for nic in devices.nics}, {nic.model for nic in rails} - {None}
    has_containers = host.processes.runs("kubelet", *LAUNCHERS - {"slurmd"}).assuming(True)
    lost: list[Nic] = []
    moved: list[Nic] = []
    tree = host.pci.assuming({}) if host.rdma.known else {}
    for bdf, device in tree.items():
        nic = Nic(remembered.get(bdf, bdf), bdf, device, None)
        is_like_a_rail = bdf in remembered or (bdf in unused and nic.model in models)
        if bdf in present or not is_like_a_rail:
            continue
        may_be_in_container = has_containers and not device.driver.absent
        (moved if device.is_passed_through or may_be_in_container or not host.has_rdma_sysfs else lost).append(nic)
    return StrayNics(tuple(lost), tuple(moved))
