"""A host's GPUs and NICs, as someone who must find or replace one needs them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.rules.finding import Finding
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.topology.devices import Devices

_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class Part(NamedTuple):
    """One GPU or NIC. Reports store it, so the field names must not change."""

    name: str
    kind: str | None = None  # "gpu" or "nic"
    bdf: str | None = None
    model: str | None = None
    slot: str | None = None
    serial: str | None = None
    uuid: str | None = None  # a NIC's is its system image GUID
    firmware: str | None = None
    switch_port: str | None = None  # as "leaf-0 port Ethernet27"

    def __str__(self) -> str:
        details = (
            self.bdf if self.bdf != self.name else None,
            self.slot and f"slot {self.slot}",
            f"serial {self.serial}" if self.serial else self.uuid and f"id {self.uuid}",
            self.switch_port and f"cabled to {self.switch_port}",
        )
        return ", ".join(filter(None, (self.name, *details)))


def parts_of_host(views: Views, serials: Mapping[str, str]) -> Iterator[Part]:
    """List a host's GPUs and NICs. `serials` holds the cards' serial numbers by PCI address."""
    devices = views[Devices]
    for gpu in devices.gpus:
        part = Part(str(gpu), "gpu", gpu.bdf, gpu.model, gpu.pci and gpu.pci.slot)
        details = gpu.details
        yield part._replace(serial=details.serial, uuid=details.uuid, firmware=details.firmware) if details else part
    cables: dict[str, list[str]] = {}
    for rail in views[Rails].all:
        cables.setdefault(rail.nic.name, []).extend(filter(None, [rail.switch]))
    for nic in (*devices.nics, *devices.bare_cards):
        yield Part(
            nic.name,
            "nic",
            nic.bdf,
            model=(nic.pci and nic.pci.model) or (nic.rdma and nic.rdma.board.or_none()),
            slot=nic.pci and nic.pci.slot,
            serial=serials.get(nic.bdf or ""),
            uuid=nic.rdma and nic.rdma.adapter.or_none(),
            firmware=nic.rdma and nic.rdma.firmware.or_none(),
            switch_port=" and ".join(cables.get(nic.name, ())) or None,
        )


def parts_at_fault(finding: Finding, parts: Sequence[Part]) -> list[Part]:
    """Return the parts that a finding is about, without those that are only affected."""
    devices = finding.at_fault("device")
    addresses = [name for name in devices if _ADDRESS.fullmatch(name)]
    # A NIC that is gone may have left its name to another, so an address decides where there is one.
    known = [part for part in parts if (part.bdf in addresses if addresses else part.name in devices)]
    if known or not finding.label:
        return known
    names = [name for name in devices if name not in addresses]
    return [Part(names[0] if names and addresses else finding.label, bdf=addresses[0] if addresses else None)]
