"""Which NICs carry GPU traffic. docs/config.md says it in words."""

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
from hostcheck.rules.views.topology.layout import Layout
from hostcheck.rules.views.topology.paths import Paths

_FULL_SETS = (4, 8, 16)  # the numbers of rails that servers are built with
_MANAGEMENT_GBPS = 40  # Ethernet below this is not a GPU fabric unless someone says so


class Roles(NamedTuple):
    """The NICs that carry GPU traffic, and those that might."""

    fabric: tuple[Nic, ...]
    doubtful: tuple[Nic, ...] = ()  # left out, where the input does not show which GPUs are near them
    idle: tuple[Nic, ...] = ()  # built in as the rails, but with no link or no RDMA device, and no sign of use

    def of(self, nic: Nic) -> str:
        return "fabric" if any(nic.name == each.name for each in self.fabric) else "other"

    @property
    def names_for_nccl(self) -> list[str]:
        """Where the fabric has more devices than NCCL takes, one virtual function of each card."""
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
    listed = parse_name_list(host.nccl.settings.map(lambda settings: settings.text("NCCL_IB_HCA")).or_none())
    nics, layout = _candidates(nics, listed), Layout(devices.gpus, paths)
    bare = [nic for nic in devices.bare_cards if not is_named_in(nic, policy.other_nics)]
    far = _far_from_rails(nics, bare, listed, layout, history, devices)
    far = _without(far, _left_by_their_gpus(far, devices.gpus, host.pci.assuming({})))
    nics = _without(nics, far)

    # 1. The kind of cabled NIC that gives the GPUs the most bandwidth.
    core = _main_kind([nic for nic in nics if nic.is_cabled and not _is_management(nic, listed)], listed, layout)

    # 2. Unless the rails are all out: a storage NIC does not become the fabric for that, unless the list says so.
    dormant = _dormant_rails([nic for nic in nics if not nic.is_cabled] + bare, core, layout)
    if _takes_only(core, dormant, listed):
        nics, dormant = _without(nics, dormant), []
    if dormant:
        core = []
    fabric = core + [nic for nic in dormant if _is_in_use(nic, listed, host)]

    for nic in sorted(_without(nics, fabric), key=lambda nic: not nic.is_cabled):
        # 3. A similar NIC, without which some GPUs would be short.
        fills_a_gap = bool(core) and _is_like(nic, core) and layout.leaves_a_gap(nic, fabric, core)
        # 4. One that was a rail, or that the list asks for.
        if (
            fills_a_gap
            or _has_declined(nic, listed, history)
            or _is_asked_for(nic, core, listed)
            or _is_only_a_name(nic)
        ):
            fabric.append(nic)

    shows_layout = devices.all_gpus_seen.known and (host.pci.known or devices.vendor.matrix.known)
    if not shows_layout and not host.has_pci_sysfs:
        fabric += _missing_from_a_full_set(_without(nics, fabric), core, fabric)
    left_out = _without(nics, fabric)
    unsure = [] if shows_layout else left_out + far
    doubtful = [nic for nic in unsure if not core or _may_be_equal(nic.model, core[0].model)]
    return Roles(tuple(_without(nics, left_out)), tuple(doubtful), () if fabric else tuple(dormant))


@subjects
def each_fabric_nic(roles: Roles) -> Iterator[Nic]:
    yield from roles.fabric


def _without(nics: list[Nic], others: list[Nic]) -> list[Nic]:
    names = {nic.name for nic in others}
    return [nic for nic in nics if nic.name not in names]


def _far_from_rails(
    nics: list[Nic], bare: list[Nic], listed: NameList, layout: Layout, history: History, devices: Devices
) -> list[Nic]:
    """Where every GPU has a NIC on its own switch, the others serve storage, whatever their model."""
    near = [nic for nic in nics if layout.is_on_a_gpus_switch(nic) and not _is_management(nic, listed)]
    if not any(nic.is_cabled for nic in near):
        return []
    far = [nic for nic in nics if _is_known_to_be_far(nic, layout) and not listed.names(nic.name)]
    rails_before = _remembered(history, "nic")
    never_rails = [nic for nic in far if nic.bdf not in rails_before]
    if not (unserved := layout.unserved(near + bare)):
        # A rail stays one while its GPU is gone.
        return never_rails if _has_lost_some(_remembered(history, "gpu"), devices.gpus) else far
    # Nor do they take the place of a rail that has gone. Rails in wrong slots would be no more than the gaps.
    models = {nic.model for nic in near}
    alike = {nic.pci.card for nic in far if nic.pci and nic.is_cabled and nic.model in models}
    are_too_many = 0 < unserved < len(alike) and 4 * unserved <= len(devices.gpus)
    return never_rails if are_too_many or _has_lost_some(rails_before, devices.nics) else []


def _left_by_their_gpus(far: list[Nic], gpus: Sequence[Gpu], tree: PciTree) -> list[Nic]:
    """With seven GPUs, the one NIC on a switch like theirs is the rail of the eighth."""

    def switch_model(device: Gpu | Nic) -> object:
        switch = tree.get(device.pci.bridges[-1]) if device.pci and len(device.pci.bridges) > 1 else None
        return switch and (switch.vendor.or_none(), switch.device.or_none())

    models = set(map(switch_model, gpus)) - {None}
    alike = [nic for nic in far if switch_model(nic) in models]
    cards = {nic.pci.card for nic in alike if nic.pci}
    is_short = len(gpus) not in (1, 2, *_FULL_SETS)
    return alike if is_short and len(gpus) + len(cards) in _FULL_SETS else []


def _is_known_to_be_far(nic: Nic, layout: Layout) -> bool:
    return layout.is_placed(nic) and not layout.is_on_a_gpus_switch(nic)


def _remembered(history: History, kind: str) -> set[str]:
    return {seen.bdf for seen in history.devices if seen.kind == kind}


def _has_lost_some(before: set[str], now: Iterable[Gpu | Nic]) -> bool:
    """Where all are gone, they have only moved to other addresses."""
    return 0 < len(before & {each.bdf for each in now}) < len(before)


def _missing_from_a_full_set(nics: list[Nic], core: list[Nic], fabric: list[Nic]) -> list[Nic]:
    """With no topology to go by: six equal rails that work and two that are down are eight, and no six with spares."""
    if not core or not (core[0].model or core[0].gbps):  # nothing shows that those which work are equal
        return []
    down = [nic for nic in nics if not nic.is_cabled and _is_same_kind(nic, core[0])]
    sizes = {len(core) + len(down), len(fabric) + len(down)}  # a rail may also be slow
    full_sets = _FULL_SETS if all(nic.model for nic in down) else _FULL_SETS[1:]
    return down if len(down) < len(core) and not sizes.isdisjoint(full_sets) else []


def _takes_only(core: list[Nic], dormant: list[Nic], listed: NameList) -> bool:
    return bool(listed.entries) and any(listed.admits(nic.name) for nic in core) and not _is_listed(dormant, listed)


def _is_in_use(nic: Nic, listed: NameList, host: Host) -> bool:
    return nic.rdma is not None and (_is_listed([nic], listed) or _has_address(nic, host))


def seen_before(nic: Nic, remembered: Iterable[SeenDevice]) -> SeenDevice | None:
    """By its function, since names change. Where a function has or had several RDMA devices, by name as well."""
    there = [seen for seen in remembered if seen.kind == "nic" and seen.bdf == nic.bdf]
    if len(there) == 1 and not nic.shares_function:
        return there[0]
    return next((seen for seen in there if seen.name == nic.name), None)


def best_rate_before(nic: Nic, remembered: Iterable[SeenDevice]) -> float:
    seen = seen_before(nic, remembered)
    return (seen.gbps or 0) if seen else 0


def _has_declined(nic: Nic, listed: NameList, history: History) -> bool:
    """It was a rail, and is now down or slower."""
    seen = seen_before(nic, history.devices)
    return seen is not None and listed.admits(nic.name) and (nic.gbps or 0) < (seen.gbps or 1)


def _is_asked_for(nic: Nic, core: list[Nic], listed: NameList) -> bool:
    return listed.names(nic.name) and not nic.is_cabled and (not core or nic.model == core[0].model)


def _is_only_a_name(nic: Nic) -> bool:
    """A topology matrix says nothing more of its NICs, so all of them count."""
    return not nic.pci and not nic.rdma


def _candidates(nics: list[Nic], listed: NameList) -> list[Nic]:
    nics = [nic for nic in nics if not nic.has_stand_in and not (nic.rdma and (nic.rdma.is_internal or not nic.ports))]
    # Virtual functions only divide their card, unless it can carry nothing itself or the list takes them in its place.
    cards = {nic.bdf for nic in nics if nic.bdf and listed.admits(nic.name)}
    nics = _without(nics, [nic for nic in nics if _physical_function(nic) in cards])
    # Beside one that has an address, those with none wait for pods.
    in_use = {_physical_function(nic) for nic in nics if _has_routable_gid(nic) and listed.admits(nic.name)} - {None}
    spare = [nic for nic in nics if _physical_function(nic) in in_use and nic.link_layer == ETHERNET]
    return _without(nics, [nic for nic in spare if not _has_routable_gid(nic) and not listed.names(nic.name)])


def _physical_function(nic: Nic) -> str | None:
    return nic.pci.physical_function if nic.pci else None


def _has_routable_gid(nic: Nic) -> bool:
    """True also where the table cannot be read."""
    return any(not port.gids.known or any(gid.is_routable for gid in port.gids.value.values()) for port in nic.ports)


def _dormant_rails(unused: list[Nic], core: list[Nic], layout: Layout) -> list[Nic]:
    """Several equal cards with no link or RDMA device, if they are beside more GPUs than the working NICs are."""
    kinds: dict[object, dict[str, Nic]] = {}
    for nic in unused:
        # Beside a rail of their own kind that works, they are simply rails that are out.
        is_sibling = any(layout.is_beside_a_gpu(each) and _is_same_kind(nic, each) for each in core)
        if nic.pci and layout.is_beside_a_gpu(nic) and not is_sibling:
            kinds.setdefault(nic.model, {}).setdefault(nic.pci.card, nic)
    best = max((list(cards.values()) for cards in kinds.values() if len(cards) > 1), key=layout.served, default=[])
    return best if best and layout.served(best) > layout.served(core) else []


def _is_same_kind(one: Nic, other: Nic) -> bool:
    return _may_be_equal(one.model, other.model) and _may_be_equal(one.link_layer, other.link_layer)


def _is_listed(nics: list[Nic], listed: NameList) -> bool:
    return bool(listed.entries) and any(nic.rdma and listed.admits(nic.name) for nic in nics)


def _has_address(nic: Nic, host: Host) -> bool:
    netdevs = {port.netdev for port in nic.ports}
    return any(each.name in netdevs and each.has_outside_address for each in host.nccl.interfaces.assuming(()))


def absent_names(listed: NameList, devices: Devices) -> list[str]:
    """The entries that ask for a NIC, and match none here."""
    alone = {entry[0]: listed._replace(entries=(entry,)) for entry in listed.entries if not listed.excludes}
    return [name for name, entry in alone.items() if not any(entry.admits(nic.name) for nic in devices.nics)]


def is_named_in(nic: Nic, patterns: Sequence[str]) -> bool:
    names = (*nic.ids, *(port.netdev for port in nic.ports if port.netdev))
    return any(matches(name, pattern) for pattern in patterns for name in names)


def _is_management(nic: Nic, listed: NameList) -> bool:
    is_deliberate = listed.names(nic.name) or nic.is_software
    return nic.link_layer == ETHERNET and (nic.gbps or _MANAGEMENT_GBPS) < _MANAGEMENT_GBPS and not is_deliberate


def _main_kind(nics: list[Nic], listed: NameList, layout: Layout) -> list[Nic]:
    """The NICs of the model, rate and link layer that give the GPUs the most bandwidth."""

    def worth(nic: Nic) -> float:
        link = nic.pci.max_link.or_none() if nic.pci else None
        rate = nic.gbps or (link.gbps if link and not nic.rdma else 1)
        return rate * (2 if layout.is_beside_a_gpu(nic) else 1) * (2 if listed.admits(nic.name) else 1)

    kinds: dict[object, list[Nic]] = {}
    for nic in nics:
        kinds.setdefault(nic.is_software or (nic.model, nic.gbps, nic.link_layer), []).append(nic)
    best = max(kinds.values(), key=lambda kind: (sum(map(worth, kind)), kind[0].gbps or 0), default=[])
    return [nic for nic in best if listed.admits(nic.name)] or best


def _is_like(nic: Nic, core: list[Nic]) -> bool:
    """It could be one of these that is down, slow, left out of a list, or replaced by another model."""
    usual = core[0]
    is_same_model = _may_be_equal(nic.model, usual.model)
    if not nic.is_cabled:
        # The unused second port of a card, and an idle virtual function, are spares.
        return is_same_model and any((nic.bdf or "")[-1:] == (each.bdf or "")[-1:] for each in core)
    is_fast = (nic.gbps or 0) * 2 >= (usual.gbps or float("inf"))
    return _may_be_equal(nic.link_layer, usual.link_layer) and (is_same_model or is_fast)


def _may_be_equal(one: object, other: object) -> bool:
    """A fact that could not be read must not take a rail out of the fabric."""
    return one is None or other is None or one == other
