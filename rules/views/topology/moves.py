"""Works out which fabric card to move to which PCIe switch, so that the GPUs have even shares of the NICs."""

from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import PciTree
from hostcheck.collectors.names import fold
from hostcheck.rules.inputs import view
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic
from hostcheck.rules.views.topology.paths import DISTANCE, Paths
from hostcheck.rules.views.topology.roles import Roles

Card = tuple[Nic, ...]  # the NICs of one physical card
_ONBOARD_GBPS = 25  # A NIC up to this rate may be soldered on, so it does not show that there is a slot.


class Move(NamedTuple):
    """One card, and the GPUs that it should be beside."""

    card: Card
    gpus: tuple[Gpu, ...]
    switch: str | None  # the address of the PCIe switch above them
    displaces: Card = ()  # a card on that switch that carries no GPU traffic
    is_one_of_several: bool = False  # `card` holds the NICs of several equal cards, any of which may be the rail

    @property
    def advice(self) -> str:
        """The move as a sentence."""
        gpus, pci = fold(map(str, self.gpus)), self.gpus[0].pci
        if self.switch:
            target = f"a slot of PCIe switch {self.switch}, which holds {gpus}"
        elif pci and pci.root:
            target = f"a slot under PCIe root {pci.root.removeprefix('pci')}, next to {gpus}"
        else:
            target = f"a slot next to {gpus}"
        if self.is_one_of_several:
            names = fold(nic.name for nic in self.card)
            return f"If one of {names} is cabled to the GPU fabric, move it to {target}. Otherwise add a NIC there."
        swap = f" If no slot is free there, swap it with {_describe(self.displaces)}." if self.displaces else ""
        return f"Move {_describe(self.card)} to {target}.{swap}"


class Moves(NamedTuple):
    """The moves that even out the fabric's cards. There are none if a card would have to be added."""

    all: tuple[Move, ...]

    def to(self, gpu: Gpu) -> list[Move]:
        """Return the moves that bring a card to this GPU."""
        return [move for move in self.all if gpu in move.gpus]


class _Group(NamedTuple):
    gpus: tuple[Gpu, ...]
    cards: list[Card]  # the fabric's cards beside them


def _switch_above(gpu: Gpu, tree: PciTree) -> str | None:
    """Return the address of the uppermost PCIe switch above a GPU, unless that is part of the GPU's own card."""
    if not gpu.pci or len(gpu.pci.bridges) < 2:
        return None
    switch = tree.get(gpu.pci.bridges[1])
    is_on_the_card = switch and switch.vendor.known and switch.vendor.value == gpu.pci.vendor.or_none()
    return None if is_on_the_card else gpu.pci.bridges[1]


@view
def moves(host: Host, devices: Devices, paths: Paths, roles: Roles) -> Moves:
    tree = host.pci.assuming({})
    groups, loose = _groups(devices.gpus, paths, _cards(list(roles.fabric)), tree)
    fabric_cards = {nic.card for nic in roles.fabric}
    others = [nic for nic in devices.nics if nic.card not in fabric_cards and (nic.gbps or 0) > _ONBOARD_GBPS]
    other_cards = _cards(others)
    found = []
    while groups:
        target = min(groups, key=lambda group: len(group.cards) / len(group.gpus))
        first = target.gpus[0]
        richest = max(groups, key=lambda group: (len(group.cards) - 1) / len(group.gpus))
        if loose:
            source = loose
        elif (len(richest.cards) - 1) / len(richest.gpus) > len(target.cards) / len(target.gpus):
            source = richest.cards
        else:
            break
        card = min(reversed(source), key=lambda card: paths.distance(first, card[0]))
        source.remove(card)
        target.cards.append(card)
        displaced = next((other for other in other_cards if paths.distance(first, other[0]) <= DISTANCE["PXB"]), ())
        other_cards = [other for other in other_cards if other is not displaced]
        found.append(Move(card, target.gpus, _switch_above(first, tree), displaced))
    kinds = {(nic.model, nic.gbps, nic.link_layer) for nic in roles.fabric}
    equals = tuple(nic for nic in others if nic.model and (nic.model, nic.gbps, nic.link_layer) in kinds)
    most_cards = max((len(group.cards) for group in groups), default=0)
    for group in groups if equals else ():
        if len(group.cards) < min(most_cards, len(group.gpus)):
            found.append(Move(equals, group.gpus, _switch_above(group.gpus[0], tree), is_one_of_several=True))
    return Moves(tuple(found))


def _groups(gpus: tuple[Gpu, ...], paths: Paths, cards: list[Card], tree: PciTree) -> tuple[list[_Group], list[Card]]:
    """Return the GPUs grouped by switch with the cards beside them, and the cards that are beside no GPU."""
    by_place: dict[object, list[Gpu]] = {}
    for gpu in gpus:
        beside = tuple(card[0].name for card in cards if paths.distance(gpu, card[0]) <= DISTANCE["PHB"])
        place = _switch_above(gpu, tree) or (gpu.pci and gpu.pci.root) or beside or str(gpu)
        by_place.setdefault(place, []).append(gpu)
    groups = [_Group(tuple(members), []) for members in by_place.values()]
    loose = []
    for card in cards if groups else ():
        home = min(groups, key=lambda group: (paths.distance(group.gpus[0], card[0]), len(group.cards)))
        path = paths.between(home.gpus[0], card[0])
        if path.known and DISTANCE[path.value] <= DISTANCE["PHB"]:
            home.cards.append(card)
        elif path.known:
            loose.append(card)
    return groups, loose


def _cards(nics: list[Nic]) -> list[Card]:
    by_card: dict[str, list[Nic]] = {}
    for nic in nics:
        by_card.setdefault(nic.card, []).append(nic)
    return [tuple(members) for members in by_card.values()]


def _describe(card: Card) -> str:
    nic = card[0]
    slot = nic.pci and nic.pci.slot and f"slot {nic.pci.slot}"
    where = ", ".join(filter(None, (nic.bdf, slot)))
    names = fold(nic.name for nic in card)
    return f"{names} ({where})" if where else names
