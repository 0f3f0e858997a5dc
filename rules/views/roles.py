"""Which NICs carry GPU traffic. docs/rules.md says it in words."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.rdma_records import ETHERNET
from hostcheck.rules.history import History
from hostcheck.rules.inputs import view
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.devices import Devices, Gpu, Nic
from hostcheck.rules.views.name_lists import NameList, parse_name_list
from hostcheck.rules.views.paths import DISTANCE, Paths

_MANAGEMENT_GBPS = 40  # Ethernet below this is not a GPU fabric unless someone says so


class Roles(NamedTuple):
    fabric: tuple[Nic, ...]
    doubtful: tuple[Nic, ...] = ()  # left out, where the input does not show which GPUs are near them

    def of(self, nic: Nic) -> str:
        return "fabric" if any(nic.name == each.name for each in self.fabric) else "other"


@view
def roles(host: Host, devices: Devices, paths: Paths, policy: Policy, history: History) -> Roles:
    nics = [nic for nic in devices.nics if not _matches(nic, policy.other_nics)]
    if policy.fabric_nics:
        return Roles(tuple(nic for nic in nics if _matches(nic, policy.fabric_nics)))
    nics = [nic for nic in nics if not (nic.rdma and (nic.rdma.is_internal or not nic.ports))]
    listed = parse_name_list(host.nccl.settings.map(lambda settings: settings.text("NCCL_IB_HCA")).get())
    # Virtual functions only divide their card, unless the list takes them in its place.
    cards = {nic.bdf for nic in nics if listed.admits(nic.name)}
    nics = [nic for nic in nics if not (nic.pci and nic.pci.physical_function and nic.pci.physical_function in cards)]
    layout = _Layout(devices.gpus, paths)
    fabric = _main_kind([nic for nic in nics if nic.is_cabled and not _is_management(nic, listed)], listed, layout)
    core, names = list(fabric), {nic.name for nic in fabric}
    remembered = {seen.bdf: seen for seen in history.devices if seen.kind == "nic"}
    for nic in sorted((nic for nic in nics if nic.name not in names), key=lambda nic: not nic.is_cabled):
        seen = remembered.get(nic.bdf or "")
        has_declined = seen and listed.admits(nic.name) and (nic.gbps or 0) < (seen.gbps or 1)
        is_asked_for = listed.names(nic.name) and not nic.is_cabled and (not core or nic.model == core[0].model)
        is_only_a_name = not nic.pci and not nic.rdma
        if (
            has_declined
            or is_asked_for
            or is_only_a_name
            or (core and _is_like(nic, core) and layout.leaves_a_gap(nic, fabric, core))
        ):
            fabric.append(nic)
    names = {nic.name for nic in fabric}
    shows_layout = devices.all_gpus_seen.known and (host.pci.known or devices.vendor.matrix.known)
    left_out = [] if shows_layout else [nic for nic in nics if nic.name not in names]
    doubtful = tuple(nic for nic in left_out if not core or _may_be_equal(nic.model, core[0].model))
    return Roles(tuple(nic for nic in nics if nic.name in names), doubtful)


def _matches(nic: Nic, patterns: Sequence[str]) -> bool:
    names = (*nic.ids, *(port.netdev for port in nic.ports if port.netdev))
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _is_management(nic: Nic, listed: NameList) -> bool:
    is_deliberate = listed.names(nic.name) or nic.is_software
    return nic.link_layer == ETHERNET and (nic.gbps or _MANAGEMENT_GBPS) < _MANAGEMENT_GBPS and not is_deliberate


def _main_kind(nics: list[Nic], listed: NameList, layout: "_Layout") -> list[Nic]:
    """The NICs of the model, rate and link layer that give the GPUs the most bandwidth."""

    def worth(nic: Nic) -> float:
        link = nic.pci.max_link.get() if nic.pci else None
        rate = nic.gbps or (link.gbps if link and not nic.rdma else 1)
        return rate * (2 if layout.distance(nic) <= DISTANCE["PHB"] else 1) * (2 if listed.admits(nic.name) else 1)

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


class _Layout:
    def __init__(self, gpus: Sequence[Gpu], paths: Paths) -> None:
        self._gpus = gpus
        self._paths = paths
        self._homes: dict[str, tuple[int, list[Gpu]]] = {}

    def distance(self, nic: Nic) -> int:
        return self._home(nic)[0]

    def leaves_a_gap(self, nic: Nic, fabric: list[Nic], core: list[Nic]) -> bool:
        """It sits as close to GPUs as the rails do, and without it those GPUs have fewer NICs than others."""
        if not self._gpus:
            return nic.is_cabled and nic.model == core[0].model
        closest = min(map(self.distance, core))
        best = max(self._share(each, core) for each in core if self.distance(each) == closest)
        return self.distance(nic) <= closest and self._share(nic, fabric) < best

    def _home(self, nic: Nic) -> tuple[int, list[Gpu]]:
        if nic.name not in self._homes:
            distances = [self._paths.distance(gpu, nic) for gpu in self._gpus]
            least = min(distances, default=0)
            self._homes[nic.name] = least, [gpu for gpu, far in zip(self._gpus, distances, strict=True) if far == least]
        return self._homes[nic.name]

    def _share(self, nic: Nic, fabric: list[Nic]) -> float:
        distance, gpus = self._home(nic)
        return min(1, sum(self._paths.distance(gpus[0], each) <= distance for each in fabric) / len(gpus))
