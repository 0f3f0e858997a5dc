"""The hardware events of this boot that no one has acknowledged."""

from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.tools.dmesg import EventKind, KernelEvent
from hostcheck.rules.finding import Named, Subject
from hostcheck.rules.history import History
from hostcheck.rules.inputs import view
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles


class KernelEvents(NamedTuple):
    """Those in the kernel's log, and those that earlier runs saw there. Oldest first."""

    all: tuple[KernelEvent, ...]
    of_earlier_boots: tuple[KernelEvent, ...]

    def of(self, *kinds: EventKind) -> dict[str, list[KernelEvent]]:
        """Return the events of these kinds, by PCI address."""
        found: dict[str, list[KernelEvent]] = {}
        for event in self.all:
            if event.kind in kinds:
                found.setdefault(event.device, []).append(event)
        return found

    def of_nics(
        self, kind: EventKind, host: Host, devices: Devices, roles: Roles
    ) -> Iterator[tuple[Subject, list[KernelEvent]]]:
        """Yield the events of each NIC that may be a rail, but only for an input without counters or port states."""
        if host.has_rdma_sysfs:
            return
        listed = {nic.bdf: nic for nic in devices.nics}
        for bdf, logged in self.of(kind).items():
            if bdf not in listed:
                yield Named(f"NIC {bdf}", (bdf,)), logged
            elif roles.of(listed[bdf]) == "fabric":
                yield listed[bdf], logged


@view
def kernel_events(host: Host, history: History) -> KernelEvents:
    events, earlier = host.xids.assuming(((), ()))
    lost = sorted(set(history.logged) - set(events), key=lambda event: event.uptime or 0)
    standing = []
    for event in (*lost, *events):
        cleared_until = max(history.acknowledged.get(device, -1) for device in (event.device, ""))
        if event.uptime is None or event.uptime > cleared_until:
            standing.append(event)
    return KernelEvents(tuple(standing), earlier)
