"""Groups the hosts that share leaf switches, and finds each rail's leaf switch, from LLDP."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hostcheck.rules.inputs import view
from hostcheck.rules.odd_ones import majority
from hostcheck.rules.views.fleet.hosts import HardwareGroup, HardwareGroups, HostReport

Cable = tuple[str, str, str | None, str | None]  # place, NIC, switch, switch port
Switches = tuple[str | None, ...]  # by rail
Cabled = tuple[HostReport, Sequence[Cable | None]]  # a host, and its cables by rail
_MOST_GROUPS_ON_A_SWITCH = 8  # keeps the search linear where cables run anywhere


class LeafGroup(NamedTuple):
    """Hosts whose rails go to one set of leaf switches."""

    hosts: dict[Switches, list[Cabled]]
    leaves: Switches  # None for a rail on which no switch has a majority
    is_by_rails: bool

    @property
    def reports(self) -> list[HostReport]:
        return [report for alike in self.hosts.values() for report, _ in alike]

    @property
    def labels(self) -> list[str]:
        return [report.label for report in self.reports]


class LeafGroups(NamedTuple):
    """A fleet, divided into the groups of hosts that share leaf switches."""

    all: list[LeafGroup]
    unseen: list[HostReport]  # hosts with a rail whose switch or number is not known


@view
def leaf_groups(kinds: HardwareGroups) -> LeafGroups:
    found = LeafGroups([], [])
    for kind in kinds.all:
        patterns: dict[Switches, list[Cabled]] = {}
        for report, cables in _by_rail(kind):
            switches = tuple(cable and cable[2] for cable in cables)
            if (seen := len(switches) - switches.count(None)) < len(report.cables):
                found.unseen.append(report)
            if seen:
                patterns.setdefault(switches, []).append((report, cables))
        found.all.extend(map(_leaf_group, _cluster(patterns)))
    return found


def _by_rail(kind: HardwareGroup) -> Iterator[Cabled]:
    """Rails are numbered in the order of their PCI addresses, since names change when a NIC is lost or renamed."""
    layouts = []
    for report in kind.reports:
        layouts.append(tuple(cable[0] for cable in report.cables))
    counts = Counter(filter(None, layouts))
    usual = max(counts, key=lambda layout: (counts[layout], len(layout)), default=())
    for report, places in zip(kind.reports, layouts, strict=True):
        # Another BIOS may number the buses differently.
        if places == usual or (len(places) == len(usual) and len(set(places) - set(usual)) > 1):
            yield report, report.cables
        else:
            by_place = dict(zip(places, report.cables, strict=True))
            is_shifted = len(set(places) - set(usual)) > max(1, len(places) - len(usual))
            yield report, [None if is_shifted else by_place.get(place) for place in usual]


def _cluster(patterns: dict[Switches, list[Cabled]]) -> list[dict[Switches, list[Cabled]]]:
    """A host is in the group that most of its cables go to, so that one stray cable does not join two groups."""
    clusters: list[dict[Switches, list[Cabled]]] = []
    homes: dict[str, list[int]] = {}
    for switches in sorted(patterns, key=lambda each: (each.count(None), -len(patterns[each]))):
        seen = list(filter(None, switches))
        votes = Counter(home for switch in seen for home in homes.get(switch, ()))
        home = min(votes, key=lambda each: (-votes[each], each), default=-1)
        if votes[home] * 2 < len(seen) + (len(patterns[switches]) > 1):
            home = len(clusters)
            clusters.append({})
            for switch in set(seen):
                if len(homes.setdefault(switch, [])) < _MOST_GROUPS_ON_A_SWITCH:
                    homes[switch].append(home)
        clusters[home][switches] = patterns[switches]
    return clusters


def votes_on(hosts: dict[Switches, list[Cabled]], rail: int) -> Counter[str]:
    votes: Counter[str] = Counter()
    for switches, alike in hosts.items():
        if switch := switches[rail]:
            votes[switch] += len(alike)
    return votes


def _leaf_group(hosts: dict[Switches, list[Cabled]]) -> LeafGroup:
    size = sum(map(len, hosts.values()))
    if size == 1:
        return LeafGroup(hosts, next(iter(hosts)), False)
    votes = [votes_on(hosts, rail) for rail in range(len(next(iter(hosts))))]
    leaves = tuple(majority(each) for each in votes)
    right = sum(each[leaf] for each, leaf in zip(votes, leaves, strict=True) if leaf)
    conforming = 0
    for switches, alike in hosts.items():
        if all(switch in (None, leaf) for switch, leaf in zip(switches, leaves, strict=True)):
            conforming += len(alike)
    distinct = len(set(filter(None, leaves)))
    # Cables that go to either of two switches at random often agree by chance, so more hosts must agree.
    if distinct <= 2:
        return LeafGroup(hosts, leaves, distinct == 2 and conforming >= size * 3 / 4)
    return LeafGroup(hosts, leaves, conforming >= size * 2 / 3 or right >= sum(each.total() for each in votes) * 3 / 4)
