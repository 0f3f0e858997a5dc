from collections.abc import Iterator

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.views.fabric.probed import FabricProbe, Nics, Path
from hostcheck.rules.views.fabric.probed_paths import locate


@rule("fabric-ecn-cleared", scope="network", commands=("probe --hosts",))
def ecn_cleared(probe: FabricProbe) -> Iterator[Finding | Unchecked]:
    """ECN-capable packets arrive with their ECN bits cleared.

    A congested switch cannot mark them, so it must pause the senders or drop packets. AMD Pollara clears the probe's
    bits itself, and is not checked.
    """
    if not any(nic.is_roce for nic in probe.nics):
        raise NotApplicable
    if plain := [nic for nic in probe.nics if nic.has_plain_datagrams]:
        yield Unchecked(Nics(plain).ids, str(Nics(plain)), "these NICs send datagrams without ECN bits")
    paths = [path for path in probe.paths if path.classes and not path.source.has_plain_datagrams]
    for place in locate(paths, _is_cleared):
        yield warning(
            place.nics,
            f"the ECN bits of {place.packets} are cleared, so congestion control cannot slow the senders",
            evidence=place.evidence(lambda _: "sent as ECN-capable, arrived as not ECN-capable"),
            fix=f"Remove the policy or tunnel that overwrites the ToS byte at {place.where}.",
        )


def _is_cleared(path: Path) -> bool:
    return any(traffic_class & 3 == 0 for traffic_class in path.classes)
