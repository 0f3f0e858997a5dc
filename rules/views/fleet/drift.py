"""Finds the usual values for each kind of host, and the hosts that differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.rules.inputs import view
from hostcheck.rules.odd_ones import commonest_first, usual_value
from hostcheck.rules.views.fleet.drift_fields import FIELDS, NCCL_ADVICE
from hostcheck.rules.views.fleet.hosts import HardwareGroup, HardwareGroups, HostReport

NOT_SET = "not set"

Value = str | tuple[str, ...]


class FieldTally(NamedTuple):
    """The hosts that have each value of one field, within one group of hardware."""

    key: str
    title: str
    advice: str
    usual: Value | None  # None in a tie
    agreeing: int
    odd: Mapping[Value, list[HostReport]]  # in a tie, everyone
    unknown: Sequence[HostReport]


class FieldTallies(NamedTuple):
    """Every field's tally, for each group of hardware."""

    by_kind: list[tuple[HardwareGroup, list[FieldTally]]]


@view
def tallies(kinds: HardwareGroups) -> FieldTallies:
    return FieldTallies([(kind, list(_tally_kind(kind))) for kind in kinds.all])


def spelled(value: Value) -> str:
    return value if isinstance(value, str) else " and ".join(value)


def _tally_kind(kind: HardwareGroup) -> Iterator[FieldTally]:
    # Most hosts are alike in everything, so each such group is looked at once.
    groups: dict[object, list[HostReport]] = {}
    for report in kind.reports:
        settings = None if report.settings is None else tuple(report.settings.items())
        groups.setdefault((tuple(report.facts), tuple(report.facts.values()), settings), []).append(report)
    differing: dict[str, set[str]] = {}
    for tally in _tally_settings(kind, list(groups.values())):
        differing[tally.key] = {report.label for reports in tally.odd.values() for report in reports}
        yield tally
    for key, field in ((key, field) for key, field in FIELDS.items() if field.is_compared):
        explained = set().union(*(differing.get(cause, ()) for cause in field.explained_by))
        holders: dict[Value | None, list[HostReport]] = {}
        for group in groups.values():
            if group[0].label not in explained:
                holders.setdefault(group[0].facts.get(key), []).extend(group)
        unknown = holders.pop(None, [])
        known = {value: reports for value, reports in holders.items() if value is not None}
        wanted = kind.reference.facts.get(key) if kind.reference else None
        if known or wanted is not None:
            usual, odd = _split(_levelled(known, wanted, field.tolerance) if field.tolerance else known, wanted)
            differing[key] = {report.label for reports in odd.values() for report in reports}
            yield FieldTally(
                key, field.title, field.advice, usual, sum(map(len, known.values())) - len(differing[key]), odd, unknown
            )


def _tally_settings(kind: HardwareGroup, groups: Sequence[list[HostReport]]) -> Iterator[FieldTally]:
    """Tally the NCCL settings. Hosts without a setting are listed only where its absence may be unusual."""
    unknown = [report for group in groups if group[0].settings is None for report in group]
    wanted = kind.reference and kind.reference.settings
    by_name: dict[str, dict[Value, list[HostReport]]] = {name: {} for name in wanted or ()}
    for group in groups:
        for name, value in (group[0].settings or {}).items():
            by_name.setdefault(name, {}).setdefault(value, []).extend(group)
    for name, known in sorted(by_name.items()):
        lacking = len(kind.reports) - len(unknown) - sum(map(len, known.values()))
        usual: Value | None = None if wanted is None else wanted.get(name, NOT_SET)
        if usual is None and lacking > max(map(len, known.values())):
            usual = NOT_SET
        if lacking and usual != NOT_SET:
            without = (group for group in groups if group[0].settings is not None and name not in group[0].settings)
            known[NOT_SET] = [report for group in without for report in group]
        usual, odd = _split(known, usual)
        agreeing = len(kind.reports) - len(unknown) - sum(map(len, odd.values()))
        yield FieldTally(name, name, NCCL_ADVICE, usual, agreeing, odd, unknown)


def _split(
    known: dict[Value, list[HostReport]], wanted: Value | None
) -> tuple[Value | None, dict[Value, list[HostReport]]]:
    ranked = commonest_first({value: known[value] for value in sorted(known, key=spelled)})
    if (usual := usual_value(known) if wanted is None else wanted) is None:
        return None, ranked
    # Where the usual host has devices of two sorts, one that shows only one sort may just not show the others.
    return usual, {value: reports for value, reports in ranked.items() if not parts(value) <= parts(usual)}


def parts(value: Value) -> set[str]:
    return {value} if isinstance(value, str) else set(value)


def _levelled(
    known: dict[Value, list[HostReport]], wanted: Value | None, tolerance: float
) -> dict[Value, list[HostReport]]:
    """Treat sizes that are nearly the same as the most common one of them."""

    def is_near(one: Value, other: Value) -> bool:
        sizes = [float(each) for each in (one, other) if isinstance(each, str) and each.isdecimal()]
        return len(sizes) == 2 and max(sizes) - min(sizes) <= max(1, max(sizes) * tolerance)

    levelled: dict[Value, list[HostReport]] = {} if wanted is None else {wanted: []}
    for size in sorted(known, key=lambda size: -len(known[size])):
        levelled.setdefault(next((each for each in levelled if is_near(each, size)), size), []).extend(known[size])
    return levelled
