from collections.abc import Iterator

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.views.fabric.probed import FabricProbe, Path
from hostcheck.rules.views.fabric.probed_paths import locate


@rule("fabric-dscp-rewritten", scope="network", commands=("probe --hosts",))
def dscp_rewritten(probe: FabricProbe) -> Iterator[Finding | Unchecked]:
    """RoCE packets arrive with a different DSCP than they were sent with.

    The DSCP selects a packet's queue, and the new queue may have neither PFC nor ECN.
    """
    if not any(nic.is_roce for nic in probe.nics):
        raise NotApplicable
    for place in locate([path for path in probe.paths if path.classes], lambda path: _arrived(path) != {_sent(path)}):
        yield warning(
            place.nics,
            f"the DSCP of {place.packets} is rewritten, so they can leave the lossless queue",
            evidence=place.evidence(_describe),
            fix=f"Make {place.where} trust DSCP, and remove any policy that rewrites it there.",
        )


def _sent(path: Path) -> int:
    return (path.source.traffic_class or 0) >> 2


def _arrived(path: Path) -> set[int]:
    return {traffic_class >> 2 for traffic_class in path.classes}


def _describe(path: Path) -> str:
    return f"sent with DSCP {_sent(path)}, arrived with {' and '.join(map(str, sorted(_arrived(path))))}"
