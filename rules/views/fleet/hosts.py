"""The hosts that `compare` is given, grouped into kinds of hardware."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.names import fold
from hostcheck.rules.finding import BlindSpot, Finding, Ref
from hostcheck.rules.inputs import view
from hostcheck.rules.views.fabric.ceiling import Ceiling
from hostcheck.rules.views.fleet.parts import Part
from hostcheck.rules.views.job.model import Job

_LONGEST_LIST = 240
_MAKE, _FABRIC, _COUNTS = ("product", "gpu_id"), ("nic_id", "link_layer"), ("gpus", "nics")
_SPREADS = ("gpu_numa", "nic_numa")
_SHAPE = (*_MAKE, *_FABRIC, *_COUNTS, *_SPREADS)

Shape = Mapping[str, str]


class HostReport(NamedTuple):
    """One host's report."""

    label: str  # its name, and where two hosts have that name, its file too
    name: str
    source: str
    time: float | None
    gpu_model: str | None
    facts: Mapping[str, str | tuple[str, ...]]  # several values where its devices differ
    devices: Mapping[str, Mapping[str, Sequence[str]]]  # for those facts, the devices' names by value
    settings: Mapping[str, str] | None
    cables: Sequence[tuple[str, str, str | None, str | None]]
    machine: int | None
    findings: tuple[Finding, ...]
    skipped: tuple[str, ...]  # rules
    unjudged: Mapping[str, tuple[str, ...]]  # by rule, the subjects that it says nothing of; empty for all
    rules: Collection[str]  # those that were run
    blind_spots: tuple[BlindSpot, ...]
    ceiling: Ceiling | None
    serial: str | None
    rail_gbps: Mapping[str, float]
    unpack_parts: Callable[[], list[Part]]  # few hosts' are ever needed
    jobs: Sequence[Job] = ()  # only those that span hosts have a key
    job_releases: Mapping[str, Mapping[str, str]] = {}  # of those that span hosts, by job id and component
    rules_left_out: int = 0  # by --only or --skip
    lacks_earlier_reading: bool = False  # so its counters were not judged
    is_unchecked: bool = False  # True if no rule could be checked on it
    is_old: bool = False  # True if it may not be the host's latest word

    @property
    def parts(self) -> list[Part]:
        return self.unpack_parts()


class Fleet(NamedTuple):
    """What `compare` was given."""

    reports: Sequence[HostReport]
    reference: HostReport | None = None
    missing: Sequence[str] = ()  # expected, and sent nothing
    unreadable: Sequence[tuple[str, str]] = ()  # each file, and why
    cut_short: Sequence[str] = ()  # the hosts whose report breaks off


class HardwareGroup(NamedTuple):
    """Hosts of one product, GPU model and fabric, which are expected to be alike."""

    reports: list[HostReport]
    shape: Shape
    reference: HostReport | None = None

    def __str__(self) -> str:
        shape = self.shape
        model = next((each.gpu_model for each in self.reports if each.gpu_model), shape.get("gpu_id", "GPU"))
        parts = (
            shape.get("product"),
            f"{shape['gpus']} x {model}" if "gpus" in shape else None,
            f"{shape['nics']} x {shape.get('link_layer', 'fabric')} NIC" if "nics" in shape else None,
        )
        return ", ".join(filter(None, parts)) or "unknown hardware"


class HardwareGroups(NamedTuple):
    """A fleet, divided by hardware."""

    all: list[HardwareGroup]  # the reference's first, then the largest


@view
def kinds(fleet: Fleet) -> HardwareGroups:
    alike: dict[tuple[str | None, ...], list[HostReport]] = {}
    for report in fleet.reports:
        if report.facts:
            alike.setdefault(_shape_key(report), []).append(report)
    found = [HardwareGroup([], _shape(_shape_key(fleet.reference)), fleet.reference)] if fleet.reference else []
    # The places in `found` of each product's groups, so that a fleet of many products takes linear time.
    by_product = {kind.shape.get("product"): [0] for kind in found}
    # A host with fewer facts or devices may join a group, but must not define the group for others.
    shapes = [(_shape(key), reports) for key, reports in alike.items()]
    shapes.sort(key=lambda each: (-len(each[0]), -len(each[1]), [-_count(each[0], key) for key in _COUNTS]))
    for shape, reports in shapes:
        product = shape.get("product")
        places = sorted(by_product.get(product, []) + by_product.get(None, [])) if product else range(len(found))
        if kind := next((found[place] for place in places if _belongs(shape, len(reports), found[place])), None):
            kind.reports.extend(reports)
        else:
            by_product.setdefault(product, []).append(len(found))
            found.append(HardwareGroup(list(reports), shape))
    found = [kind._replace(shape=_usual_shape(kind.reports)) for kind in found if kind.reports]
    return HardwareGroups(sorted(found, key=lambda kind: (not kind.reference, -len(kind.reports))))


def _usual_shape(reports: list[HostReport]) -> Shape:
    columns = (Counter(filter(None, column)) for column in zip(*map(_shape_key, reports), strict=True))
    return _shape(tuple(max(column, key=column.__getitem__, default=None) for column in columns))


def _shape_key(report: HostReport) -> tuple[str | None, ...]:
    """Return the key of a host's kind of hardware. If its devices differ, the majority counts."""

    def commonest(key: str) -> str:
        return max(report.devices[key], key=lambda value: len(report.devices[key][value]))

    values = zip(_SHAPE, map(report.facts.get, _SHAPE), strict=True)
    return tuple(commonest(key) if isinstance(value, tuple) else value for key, value in values)


def _shape(key: tuple[str | None, ...]) -> Shape:
    return {name: value for name, value in zip(_SHAPE, key, strict=True) if value is not None}


def _count(shape: Shape, key: str) -> int:
    text = shape.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 9 else 0


def _belongs(shape: Shape, hosts: int, kind: HardwareGroup) -> bool:
    def differ(keys: Iterable[str]) -> bool:
        return any(key in shape and key in kind.shape and shape[key] != kind.shape[key] for key in keys)

    if differ(_MAKE) or kind.reference:
        return not differ(_MAKE)
    if differ(_FABRIC):
        return False
    for count, spread in zip(_COUNTS, _SPREADS, strict=True):
        fewer, more = sorted((_count(shape, count), _count(kind.shape, count)))
        if differ([count]) and fewer * 2 <= more:
            # A smaller build still spreads its devices evenly over the sockets. A loss does not.
            own, usual = (each.get(spread, "").split("+") for each in (shape, kind.shape))
            is_lopsided = not fewer or len(own) != len(usual) or len(set(own)) > 1
            if not is_lopsided or hosts > max(1, len(kind.reports) // 2):
                return False
    return True


def host_list(names: Iterable[str]) -> str:
    """Fold host names into a list, and shorten one that is too long to read."""
    names = list(names)
    folded = fold(names)
    if len(folded) <= _LONGEST_LIST:
        return folded
    return f"{folded[:_LONGEST_LIST].rpartition(',')[0]},... ({len(names)} hosts)"


class Hosts(NamedTuple):
    """The subject of a fleet's finding."""

    refs: tuple[Ref, ...]
    ids: tuple[str, ...]

    def __str__(self) -> str:
        return host_list(self.ids)


def hosts_about(topics: Iterable[str], labels: Iterable[str]) -> Hosts:
    """Return some hosts as a subject. The topics say which of their facts the finding is about."""
    labels = tuple(labels)
    return Hosts((*(Ref("host", label) for label in labels), *(Ref("topic", topic) for topic in topics)), labels)
