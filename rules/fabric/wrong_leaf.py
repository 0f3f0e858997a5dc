from collections.abc import Iterator

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.views.fabric.probed import FabricProbe, Path
from hostcheck.rules.views.fabric.probed_paths import hops, locate


@rule("fabric-wrong-leaf", scope="network", commands=("probe --hosts",))
def wrong_leaf(probe: FabricProbe) -> Iterator[Finding | Unchecked]:
    """A NIC's traffic crosses more routers than that of the host's other NICs.

    It is probably cabled to another rail's leaf switch, so its traffic crosses the spines. A host whose rails are all
    equally far away is not flagged. With only one rail, the two cases look the same, so this is a note. InfiniBand and
    bridged Ethernet have no routers to count.
    """
    paths = [path for path in probe.paths if path.hop_limits and not path.crosses_rails]
    if not paths:
        raise NotApplicable
    has_rails = len({nic.rail for nic in probe.nics}) > 1
    fewest: dict[object, int] = {}

    def group(path: Path) -> object:
        return (path.source.host, path.target.host) if has_rails else None

    for path in paths:
        fewest[group(path)] = min(hops(path), fewest.get(group(path), hops(path)))
    # Between hosts that are far apart on every rail, a wrong leaf adds nothing.
    most = max(map(hops, paths))
    telling = [path for path in paths if fewest[group(path)] < most]
    for place in locate(telling, lambda path: hops(path) > fewest[group(path)]):
        if place.direction or len(probe.hosts) == 2:
            yield (warning if has_rails else info)(
                place.nics,
                f"{place.packets} cross more routers than those of the other {'rails' if has_rails else 'hosts'}",
                evidence=place.evidence(lambda path: f"{hops(path)} routers instead of {fewest[group(path)]}"),
                fix="Check that the cable goes to this rail's leaf switch. `hostcheck compare` names each switch.",
            )
