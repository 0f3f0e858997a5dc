"""Rails that are all slow alike have no faster sibling, so they are compared with their card and cable."""

import re
from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import MELLANOX
from hostcheck.collectors.nic.link_records import LinkReading
from hostcheck.collectors.nic.rdma_records import INFINIBAND
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Subject, info
from hostcheck.rules.policy import Policy
from hostcheck.rules.rdma.rate_degraded import slow_port
from hostcheck.rules.views.fabric.margin import cables_of, loose_cables
from hostcheck.rules.views.fabric.rails import Rail, Rails

_BROADCOM = 0x14E4
# Gb/s of all of a card's ports together, by PCI id.
_CARD_GBPS = {
    (MELLANOX, 0x1017): 100,  # ConnectX-5
    (MELLANOX, 0x1019): 100,  # ConnectX-5 Ex
    (MELLANOX, 0x101B): 200,  # ConnectX-6
    (MELLANOX, 0x101D): 200,  # ConnectX-6 Dx
    (MELLANOX, 0x1021): 400,  # ConnectX-7
    (MELLANOX, 0x1023): 800,  # ConnectX-8
    (MELLANOX, 0xA2DC): 400,  # BlueField-3
    (_BROADCOM, 0x1750): 200,  # Thor
    (_BROADCOM, 0x1760): 400,  # Thor 2
}
_FASTEST_ETHERNET_PORT = 400  # ConnectX-8 runs Ethernet as two ports
_SDR_GBPS = 10  # InfiniBand falls back to this rate when the two ends cannot agree on a better one


@slow_port.also()
def below_card_and_cable(rails: Rails, host: Host, policy: Policy) -> Iterator[Finding]:
    are_alike = len({rail.port.gbps.or_none() for rail in rails.active}) == 1
    for rail in rails.active if are_alike and not policy.expected_gbps else ():
        if rail.port.gbps.known and not rail.nic.is_software:
            reading = next((cable.reading.value for cable in cables_of(rail, host) if cable.reading.known), None)
            gbps = min(member.gbps.assuming(rail.port.gbps.value) for member in rail.members) if rail.members else None
            is_infiniband = rail.port.link_layer.or_none() == INFINIBAND
            yield from _judge(rail, gbps or rail.port.gbps.value, _card_gbps(rail, host), reading, is_infiniband)
    for cable in loose_cables(host):
        if (reading := cable.reading.or_none()) and reading.is_up and reading.gbps:
            yield from _judge(cable, reading.gbps, 0, reading, is_infiniband=False)
    raise NotApplicable  # The other checks of this rule say whether it passed.


def _judge(
    subject: Subject, gbps: float, card_gbps: float, reading: LinkReading | None, is_infiniband: bool
) -> Iterator[Finding]:
    offered = reading.enabled_gbps if reading else ()
    if len(offered) > 1:  # A single rate was forced, and does not show what the card can do.
        card_gbps = max(offered)
    cable_gbps = _cable_gbps(reading) if reading else 0
    if gbps < min(card_gbps, cable_gbps):
        yield info(
            subject,
            f"the link runs at {gbps:g} Gb/s, but its card and cable can do {min(card_gbps, cable_gbps):g}",
            evidence=[f"the card can do {card_gbps:g} Gb/s", f"the cable can do {cable_gbps:g} Gb/s"],
            fix="Check the speed that is set on the switch ports and on the NICs. If the switches can do no more, "
            f"set [expect] gbps = {gbps:g} in the config.",
            kind="below-hardware",
        )
    elif is_infiniband and 0 < gbps <= _SDR_GBPS:
        yield info(
            subject,
            f"the link runs at {gbps:g} Gb/s, which is InfiniBand's fallback rate",
            evidence=["no rail of this host is faster"],
            fix="Check that the cables are made for InfiniBand, and which speeds the switch ports and NICs allow.",
            kind="below-hardware",
        )


def _card_gbps(rail: Rail, host: Host) -> float:
    """Return the rate of one port of the rail's card when all its ports are in use, or 0 if that is not known."""
    tree = host.pci.assuming({})
    if not rail.nic.pci or not (card := tree.get(rail.nic.pci.physical_function or rail.nic.pci.bdf)):
        return 0
    functions = [each for each in tree.values() if each.card == card.card and not each.physical_function]
    ports = sum(each.device.or_none() == card.device.or_none() for each in functions)
    gbps = _CARD_GBPS.get((card.vendor.assuming(0), card.device.assuming(0)), 0) / ports
    return gbps if rail.port.link_layer.or_none() == INFINIBAND else min(gbps, _FASTEST_ETHERNET_PORT)


def _cable_gbps(reading: LinkReading) -> float:
    """`ethtool -m` prints no rate for a CMIS module, but the part number often has it."""
    in_part_number = re.search(r"(?<!\d)([1248]00)G", reading.part or "")
    return reading.cable_gbps or (int(in_part_number[1]) if in_part_number else 0)
