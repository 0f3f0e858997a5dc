"""Decides which NICs carry GPU traffic. docs/config.md states the same steps."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.job.name_lists import MAX_DEVICES, NameList, parse_name_list
from hostcheck.collectors.machine.pci import PciTree
from hostcheck.collectors.names import matches
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.rules.history import History, SeenDevice
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic
from hostcheck.rules.views.topology.layout import Layout, cards_of
from hostcheck.rules.views.topology.nic_kinds import fabric_kind, is_alike, may_be_equal, used_by_jobs
from hostcheck.rules.views.topology.paths import Paths

_FULL_SETS = (4, 8, 16)  # the numbers of rails that servers are built with
_MANAGEMENT_GBPS = 40  # Ethernet below this is not a GPU fabric unless someone says so


class Roles(NamedTuple):
    """The NICs that carry GPU traffic, and those that might."""

    fabric: tuple[Nic, ...]
    doubtful: tuple[Nic, ...] = ()  # left out, where the input does not show which GPUs are near them
    idle: tuple[Nic, ...] = ()  # built in as the rails, but with no link or no RDMA device, and no sign of use

    def of(self, nic: Nic) -> str:
        return "fabric" if any(nic.name == rail.name for rail in self.fabric) else "other"

    @property
    def names_for_nccl(self) -> list[str]:
        """Return the fabric NICs' names. If there are too many for NCCL, return one virtual function of each card."""
        if len(self.fabric) <= MAX_DEVICES:
            return [nic.name for nic in self.fabric]
        first: dict[str, str] = {}
        for nic in sorted(self.fabric, key=lambda nic: not nic.is_cabled):
            first.setdefault(_physical_function(nic) or nic.name, nic.name)
        return list(first.values())


@view
def roles(host: Host, devices: Devices, paths: Paths, policy: Policy, history: History) -> Roles:
    nics = [nic for nic in devices.nics if not is_named_in(nic, policy.other_nics)]
    if policy.fabric_nics:
        named = (nic for nic in nics if is_named_in(nic, policy.fabric_nics))
        return Roles(tuple(nic for nic in named if not (nic.rdma and nic.rdma.manages_planes)))
    if devices.is_hypervisor:
        return Roles(())
    bare_cards = [nic for nic in devices.bare_cards if not is_named_in(nic, policy.other_nics)]
    return _Inference(host, devices, paths, history, nics, bare_cards).roles()


@subjects
def each_fabric_nic(roles: Roles) -> Iterator[Nic]:
    yield from roles.fabric


class _Inference:
    """Works out the roles where the config does not state them."""

    def __init__(
        self, host: Host, devices: Devices, paths: Paths, history: History, nics: list[Nic], bare_cards: list[Nic]
    ) -> None:
        self._host, self._devices, self._history = host, devices, history
        self._layout = Layout(devices.gpus, paths)
        self._listed = parse_name_list(host.nccl.settings.map(lambda settings: settings.text("NCCL_IB_HCA")).or_none())
        self._nics = _candidates(nics, self._listed)
        self._bare_cards = bare_cards
        self._nics_per_card = Counter(nic.card for nic in nics if not _physical_function(nic))

    def roles(self) -> Roles:
        listed = self._listed
        unused = [nic for nic in self._nics if not nic.is_cabled] + self._bare_cards
        cabled = [nic for nic in self._nics if nic.is_cabled and not _is_management(nic, listed)]

        # 1. The kind of NIC that gives the GPUs the most bandwidth, without those that NCCL_IB_HCA leaves out.
        working = fabric_kind(cabled, unused, listed, self._layout, self._host)
        # A topology matrix gives only its NICs' names, so any of them may be of that kind.
        working += [nic for nic in _without(cabled, working) if not nic.pci and not nic.rdma]
        working = [nic for nic in working if listed.admits(nic.name)] or working

        # 2. A storage NIC does not become the fabric because all rails are out, unless the list says so.
        dormant = _dormant_rails(unused, working, self._layout)
        if _is_listed(working, listed) and not _is_listed(dormant, listed):
            self._nics, dormant = _without(self._nics, dormant), []
        if dormant:
            working = []
        fabric = [nic for nic in dormant if self._shows_signs_of_use(nic)]

        # 3. Position tells the rails from the spares, and finds the rails that failed.
        if working:
            fabric = self._rails_by_position(working)
        fabric += [nic for nic in _without(cabled, fabric) if any(map(nic.is_other_half_of, fabric))]

        # 4. A NIC that is out or slow is still a rail if an earlier run or the list shows that it should be one.
        fabric += [nic for nic in _without(self._nics, fabric) if self._is_expected(nic, working)]
        return self._with_doubts(fabric, working, dormant)

    def _rails_by_position(self, working: list[Nic]) -> list[Nic]:
        layout = self._layout
        far = [nic for nic in layout.far_ones(working) if not self._listed.names(nic.name)]
        far = _without(far, self._left_by_their_gpus(far))
        near = _without(working, far)
        others = sorted(_without(self._nics, working), key=lambda nic: not nic.is_cabled)
        similar = [nic for nic in others if _could_replace(nic, near)]

        # The same card as the rails, in a rail's place: it is down, slow or left out of the list.
        rails = list(near)
        for nic in similar:
            if self._is_same_card(nic, near) and layout.fills_a_gap(nic, rails, near):
                rails.append(nic)
        if not self._missing_cards(near) and self._missing_cards(rails):  # The set was whole, so a rail has only moved.
            rails = near + [nic for nic in _without(rails, near) if not nic.is_cabled]

        # A card of the rails' kind in another slot, which makes up a missing rail.
        rails += self._misplaced_rails(far, rails)

        # Another card in a rail's place, if a rail is still missing.
        if self._missing_cards(rails) or not self._devices.gpus:
            for nic in _without(similar, rails):
                if layout.fills_a_gap(nic, rails, near):
                    rails.append(nic)
        return rails

    def _missing_cards(self, rails: list[Nic]) -> int:
        without_driver = [nic for nic in self._bare_cards if self._layout.is_beside_a_gpu(nic)]
        return self._layout.missing_cards(rails + [nic for nic in without_driver if is_alike(nic, rails[0])])

    def _misplaced_rails(self, far: list[Nic], rails: list[Nic]) -> list[Nic]:
        if not far or not (missing := self._missing_cards(rails)):
            return []
        rails_before = _remembered(self._history, "nic")
        if _has_lost_some(rails_before, self._devices.nics):  # The missing rail is gone, and has not moved.
            return [nic for nic in far if nic.bdf in rails_before]
        if missing * 4 > len(self._devices.gpus) and missing > 1:  # So many are the design, and no mistake.
            return far
        in_use = used_by_jobs(self._host)
        same_cards = [nic for nic in far if self._is_same_card(nic, rails)]
        for chosen in (
            [nic for nic in far if nic.bdf in rails_before],
            same_cards,
            [nic for nic in same_cards or far if nic.name in in_use],
        ):
            if 0 < len(cards_of(chosen)) <= missing:
                return chosen
        return []

    def _is_same_card(self, nic: Nic, rails: list[Nic]) -> bool:
        """Tell whether two NICs are the same product. A storage card often has the rails' chip, but two ports."""
        for rail in rails:
            boards = [card.rdma.board.or_none() if card.rdma else None for card in (nic, rail)]
            has_same_ports = self._nics_per_card[nic.card] == self._nics_per_card[rail.card]
            if may_be_equal(nic.model, rail.model) and may_be_equal(*boards) and has_same_ports:
                return True
        return False

    def _left_by_their_gpus(self, far: list[Nic]) -> list[Nic]:
        """Return the rails that are far only because their GPU is gone."""
        gpus, tree = self._devices.gpus, self._host.pci.assuming({})
        if _has_lost_some(_remembered(self._history, "gpu"), gpus):
            return [nic for nic in far if nic.bdf in _remembered(self._history, "nic")]
        # With seven GPUs, the one NIC on a switch like theirs is the rail of the eighth.
        switch_models = {_switch_model(gpu, tree) for gpu in gpus} - {None}
        orphans = [nic for nic in far if _switch_model(nic, tree) in switch_models]
        is_short = len(gpus) not in (1, 2, *_FULL_SETS)
        return orphans if is_short and len(gpus) + len(cards_of(orphans)) in _FULL_SETS else []

    def _shows_signs_of_use(self, nic: Nic) -> bool:
        netdevs = {port.netdev for port in nic.ports}
        own = [interface for interface in self._host.nccl.interfaces.assuming(()) if interface.name in netdevs]
        return _is_listed([nic], self._listed) or any(interface.has_outside_address for interface in own)

    def _is_expected(self, nic: Nic, working: list[Nic]) -> bool:
        before = seen_before(nic, self._history.devices)
        if before and self._listed.admits(nic.name) and (nic.gbps or 0) < (before.gbps or 1):
            return True
        return self._listed.names(nic.name) and not nic.is_cabled and (not working or nic.model == working[0].model)

    def _with_doubts(self, fabric: list[Nic], working: list[Nic], dormant: list[Nic]) -> Roles:
        """Mark left-out NICs of the rails' model as doubtful, if the input has no topology to decide by."""
        host, devices = self._host, self._devices
        shows_layout = devices.all_gpus_seen.known and (host.pci.known or devices.vendor.matrix.known)
        if not shows_layout and not host.has_pci_sysfs:
            fabric = fabric + _missing_from_a_full_set(_without(self._nics, fabric), working, fabric)
        left_out = _without(self._nics, fabric)
        unsure = [] if shows_layout else left_out
        doubtful = [nic for nic in unsure if not working or may_be_equal(nic.model, working[0].model)]
        return Roles(tuple(_without(self._nics, left_out)), tuple(doubtful), () if fabric else tuple(dormant))


def _candidates(nics: list[Nic], listed: NameList) -> list[Nic]:
    """Return the NICs that can carry traffic, with either a card or its virtual functions."""
    nics = [nic for nic in nics if not nic.has_stand_in and not (nic.rdma and (nic.rdma.is_internal or not nic.ports))]
    # Virtual functions only divide their card, unless it can carry nothing itself or the list takes them in its place.
    cards = {nic.bdf for nic in nics if nic.bdf and listed.admits(nic.name)}
    nics = [nic for nic in nics if _physical_function(nic) not in cards]
    # Beside a virtual function that has an address, those with none wait for pods.
    in_use = {_physical_function(nic) for nic in nics if _has_routable_gid(nic) and listed.admits(nic.name)} - {None}
    spare = [nic for nic in nics if _physical_function(nic) in in_use and nic.link_layer == ETHERNET]
    return _without(nics, [nic for nic in spare if not _has_routable_gid(nic) and not listed.names(nic.name)])


def _dormant_rails(unused: list[Nic], working: list[Nic], layout: Layout) -> list[Nic]:
    """Return several equal cards with no link or RDMA device, if they are beside more GPUs than the working NICs."""
    cards_by_model: dict[object, dict[str, Nic]] = {}
    for nic in unused:
        # Beside a rail of their own kind that works, they are simply rails that are out.
        is_sibling = any(layout.is_beside_a_gpu(rail) and is_alike(nic, rail) for rail in working)
        if nic.pci and layout.is_beside_a_gpu(nic) and not is_sibling:
            cards_by_model.setdefault(nic.model, {}).setdefault(nic.card, nic)
    sets = [list(cards.values()) for cards in cards_by_model.values() if len(cards) > 1]
    best = max(sets, key=layout.served, default=[])
    return best if best and layout.served(best) > layout.served(working) else []


def _could_replace(nic: Nic, rails: list[Nic]) -> bool:
    """Return whether the NIC could be a rail that is down, slow, left out of a list, or of another model."""
    usual = rails[0]
    is_same_model = may_be_equal(nic.model, usual.model)
    if not nic.is_cabled:
        # The unused second port of a card, and an idle virtual function, are spares.
        return is_same_model and any((nic.bdf or "")[-1:] == (rail.bdf or "")[-1:] for rail in rails)
    is_fast = (nic.gbps or 0) * 2 >= (usual.gbps or float("inf"))
    return may_be_equal(nic.link_layer, usual.link_layer) and (is_same_model or is_fast)


def _missing_from_a_full_set(nics: list[Nic], working: list[Nic], fabric: list[Nic]) -> list[Nic]:
    """Return the down NICs that complete a set, such as two beside six working rails, when no topology is known."""
    if not working or not (working[0].model or working[0].gbps):  # Nothing shows that the working ones are equal.
        return []
    down = [nic for nic in nics if not nic.is_cabled and is_alike(nic, working[0])]
    sizes = {len(working) + len(down), len(fabric) + len(down)}  # A rail may also be slow.
    full_sets = _FULL_SETS if all(nic.model for nic in down) else _FULL_SETS[1:]
    return down if len(down) < len(working) and not sizes.isdisjoint(full_sets) else []


def _without(nics: list[Nic], others: list[Nic]) -> list[Nic]:
    names = {nic.name for nic in others}
    return [nic for nic in nics if nic.name not in names]


def _is_management(nic: Nic, listed: NameList) -> bool:
    is_deliberate = listed.names(nic.name) or nic.is_software
    return nic.link_layer == ETHERNET and (nic.gbps or _MANAGEMENT_GBPS) < _MANAGEMENT_GBPS and not is_deliberate


def _is_listed(nics: list[Nic], listed: NameList) -> bool:
    return bool(listed.entries) and any(nic.rdma and listed.admits(nic.name) for nic in nics)


def _physical_function(nic: Nic) -> str | None:
    return nic.pci.physical_function if nic.pci else None


def _has_routable_gid(nic: Nic) -> bool:
    """Tell whether the NIC has a routable GID. An unreadable GID table counts as having one."""
    if not all(port.gids.known for port in nic.ports):
        return True
    return any(gid.is_routable for port in nic.ports for gid in port.gids.value.values())


def _switch_model(device: Gpu | Nic, tree: PciTree) -> object:
    switch = tree.get(device.pci.bridges[-1]) if device.pci and len(device.pci.bridges) > 1 else None
    return switch and (switch.vendor.or_none(), switch.device.or_none())


def _remembered(history: History, kind: str) -> set[str]:
    return {seen.bdf for seen in history.devices if seen.kind == kind}


def _has_lost_some(before: set[str], now: Iterable[Gpu | Nic]) -> bool:
    """Tell whether some known devices are gone. If all are gone, they have only moved to other addresses."""
    return 0 < len(before & {device.bdf for device in now}) < len(before)


def seen_before(nic: Nic, remembered: Iterable[SeenDevice]) -> SeenDevice | None:
    """Find a NIC by its PCI function, since names change. If the function has several devices, the name counts too."""
    there = [seen for seen in remembered if seen.kind == "nic" and seen.bdf == nic.bdf]
    if len(there) == 1 and not nic.shares_function:
        return there[0]
    return next((seen for seen in there if seen.name == nic.name), None)


def best_rate_before(nic: Nic, remembered: Iterable[SeenDevice]) -> float:
    """Return the highest rate in Gb/s that an earlier run saw on this NIC, or 0."""
    seen = seen_before(nic, remembered)
    return (seen.gbps or 0) if seen else 0


def absent_names(listed: NameList, devices: Devices) -> list[str]:
    """Return the entries of the list that ask for a NIC and match none on this host."""
    alone = {entry[0]: listed._replace(entries=(entry,)) for entry in listed.entries if not listed.excludes}
    nic_names = [nic.name for nic in devices.nics]
    return [name for name, entry in alone.items() if not any(map(entry.admits, nic_names))]


def is_named_in(nic: Nic, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches the NIC's name, its PCI address or one of its interfaces."""
    names = (*nic.ids, *(port.netdev for port in nic.ports if port.netdev))
    return any(matches(name, pattern) for pattern in patterns for name in names)
