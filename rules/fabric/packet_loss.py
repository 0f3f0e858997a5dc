from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.views.fabric.probed import FabricProbe, Nics, Path
from hostcheck.rules.views.fabric.probed_paths import locate


@rule("fabric-packet-loss", scope="network", commands=("probe --hosts",))
def packet_loss(probe: FabricProbe) -> Iterator[Finding | Unchecked]:
    """An idle path loses packets, on some flows or at random.

    Switches spread flows over their uplinks by a hash. If some flows lose everything, one spine or uplink drops its
    traffic, and jobs that use it hang. The loss must show in two rounds. The NIC counts arrivals, so a slow host causes
    no alarm. Loss below about 1% can be missed.
    """
    if plain := [nic for nic in probe.nics if nic.has_plain_datagrams]:
        yield Unchecked(Nics(plain).ids, str(Nics(plain)), "these NICs send all datagrams over the same spine")
    paths = [path for path in probe.paths if path.is_open]
    for place in locate(paths, lambda path: path.lost > 0):
        if 2 * sum(map(_loses_whole_flows, place.paths)) > len(place.paths):
            what, kind = f"on some flows, all {place.packets} are lost, so some connections of a job will hang", "flows"
            fix = (
                f"One of several parallel links drops its traffic. Check the uplinks, spines or bond at {place.where}."
            )
        else:
            what, kind = f"some {place.packets} are lost on an idle network, which slows every transfer", "random"
            fix = f"Check the error counters, the cable and the optics at {place.where}."
        yield warning(place.nics, what, evidence=place.evidence(_describe), fix=fix, kind=kind)


def _loses_whole_flows(path: Path) -> bool:
    return path.arrived.count(0) * path.sent >= 0.9 * path.lost


def _describe(path: Path) -> str:
    if _loses_whole_flows(path):
        return f"{path.arrived.count(0)} of {len(path.arrived)} flows lost every packet"
    return f"{path.lost} of {path.sent * len(path.arrived)} packets were lost"
