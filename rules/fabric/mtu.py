from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, critical
from hostcheck.rules.views.fabric.probed import FabricProbe, Path
from hostcheck.rules.views.fabric.probed_paths import locate

_ROOM_FOR_HEADERS = 104


@rule("fabric-mtu", scope="network", commands=("probe --hosts",))
def large_packets_lost(probe: FabricProbe) -> Iterator[Finding | Unchecked]:
    """A path passes small packets, but not packets of the NICs' MTU.

    A job hangs or fails at its first large message. The probe tries 256 to 4,096 bytes, on paths that lose no small
    packets.
    """
    for place in locate([path for path in probe.paths if not path.lost], lambda path: path.largest < path.mtu):
        needed = max(path.mtu for path in place.paths) + _ROOM_FOR_HEADERS
        yield critical(
            place.nics,
            f"large {place.packets} are lost, so a job will hang at its first large message",
            evidence=place.evidence(_describe),
            fix=f"Raise the MTU of {place.where} to at least {needed}.",
        )


def _describe(path: Path) -> str:
    return f"the largest packet that passed had {path.largest} bytes, but a job sends {path.mtu}"
