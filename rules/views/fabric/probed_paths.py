"""Locates a symptom that some paths have: at one NIC's port, or in the network between many."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hostcheck.collectors.names import fold
from hostcheck.rules.views.fabric.probed import Nics, Path, ProbedNic

_SHARE_OF_PATHS = 0.75  # of a NIC's paths in one direction, which must have a symptom for the NIC to be named
_MOST_QUOTED = 3


class Place(NamedTuple):
    """Where a symptom is."""

    nics: Nics
    paths: Sequence[Path]  # those with the symptom
    direction: str = ""  # "to", "from" or "to and from" the one NIC; empty if the place is in the network

    @property
    def packets(self) -> str:
        """The subject of a sentence about the affected packets."""
        return f"packets {self.direction} this NIC" if self.direction else "packets"

    @property
    def where(self) -> str:
        """The equipment to look at."""
        return "this NIC's switch port" if self.direction else "the switches between these NICs"

    def evidence(self, describe: Callable[[Path], str]) -> list[str]:
        """Quote the first few paths."""
        lines = [f"{path}: {describe(path)}" for path in self.paths[:_MOST_QUOTED]]
        if len(self.paths) > _MOST_QUOTED:
            lines.append(f"{len(self.paths)} paths are affected in total")
        return lines


def locate(paths: Sequence[Path], has_symptom: Callable[[Path], bool]) -> Iterator[Place]:
    """Name each NIC whose paths have the symptom while its partners' other paths do not. The rest is the network's."""
    bad = dict.fromkeys(filter(has_symptom, paths))
    if not bad:
        return
    suspects = _suspects(paths, bad)
    for nic in sorted(suspects, key=lambda nic: -len(suspects[nic].paths)):
        own = [path for path in suspects[nic].paths if path in bad]
        if len(own) > 1 and 2 * len(own) > len(suspects[nic].paths):
            yield suspects[nic]
            for path in own:
                del bad[path]
    groups: dict[int | None, list[Path]] = {}
    faulty_rails = {path.source.rail for path in bad if not path.crosses_rails}
    for path in bad:
        rails = sorted(faulty_rails & {path.source.rail, path.target.rail})
        groups.setdefault(rails[0] if rails else None, []).append(path)
    for rail, group in groups.items():
        nics = list(dict.fromkeys(nic for path in group for nic in path[:2] if rail in (None, nic.rail)))
        names, hosts = fold(nic.name for nic in nics), fold(nic.host for nic in nics)
        label = f"between the rails {names} of {hosts}" if rail is None else f"the rail {names} of {hosts}"
        yield Place(Nics(nics, label, are_only_affected=True), sorted(group, key=lambda path: path.crosses_rails))


def _suspects(paths: Sequence[Path], bad: dict[Path, None]) -> dict[ProbedNic, Place]:
    by_side: dict[tuple[ProbedNic, str], list[Path]] = {}
    for path in paths:
        by_side.setdefault((path.target, "to"), []).append(path)
        by_side.setdefault((path.source, "from"), []).append(path)
    # If a NIC's partners have the symptom on their whole rail too, the fault is the rail's.
    has_good_path = set()
    for side, own in by_side.items():
        if any(path not in bad and not path.crosses_rails for path in own):
            has_good_path.add(side)
    rails_with_good_paths = {nic.rail for nic, _ in has_good_path}
    suspects: dict[ProbedNic, Place] = {}
    for (nic, direction), own in sorted(by_side.items(), key=lambda item: item[0][1] != "to"):
        affected = [path for path in own if path in bad]
        if len(affected) < _SHARE_OF_PATHS * len(own):
            continue
        partners = [(path.source, "from") if direction == "to" else (path.target, "to") for path in affected]
        if nic.rail in rails_with_good_paths:
            is_alone = any(side in has_good_path for side in partners)
        else:  # With two hosts, only the paths across rails show which of the two NICs works.
            on_rail = [side for side in partners if side[0].rail == nic.rail]
            is_alone = len(on_rail) == 1 and any(path not in bad for path in by_side[on_rail[0]])
        if is_alone and nic in suspects:
            suspects[nic] = Place(Nics([nic]), [*suspects[nic].paths, *affected], "to and from")
        elif is_alone:
            suspects[nic] = Place(Nics([nic]), affected, direction)
    return suspects


def hops(path: Path) -> int:
    """Return the fewest routers on a path. A packet starts with a TTL of 64, 128 or 255."""
    arrived = max(path.hop_limits)
    return next(start for start in (64, 128, 255) if arrived <= start) - arrived
