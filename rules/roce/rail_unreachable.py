from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info
from hostcheck.rules.views.fabric.measured import Measurement, Measurements
from hostcheck.rules.views.fabric.probed import FabricProbe, Path
from hostcheck.rules.views.fabric.probed_paths import locate


@rule("roce-rail-unreachable", scope="network", commands=("probe",))
def unreachable(measured: Measurement, measurements: Measurements) -> Iterator[Finding | Unchecked]:
    """`probe` could not send RDMA traffic to another host, over RoCE or InfiniBand.

    A job fails or hangs at its first collective. If the test cannot start, as when a firewall blocks perftest's TCP
    port, the rail is not checked. No connection between different rails is a note, unless `NCCL_CROSS_NIC=1`.
    """
    if measurements.peer is None:
        raise NotApplicable
    if measured.is_unreachable:
        is_roce = measured.rail.port.link_layer.or_none() == ETHERNET
        causes = "address, route, VLAN and MTU" if is_roce else "subnet manager and partition"
        yield critical(
            measured,
            f"no RDMA connection to the same rail of {measurements.peer}",
            evidence=filter(None, [f"{measured.far_end}: {measured.failure}", measured.command]),
            fix=f"Run `hostcheck run` on both hosts. Then check the rail's {causes}, and that both ends are cabled to "
            "the same rail, which `hostcheck compare` shows.",
        )
    elif measured.gbps is None:
        raise Unseen(str(measured), measured.failure)


@unreachable.also("probe --hosts")
def unreachable_among_hosts(probe: FabricProbe) -> Iterator[Finding | Unchecked]:
    joined = {_rails_of(path) for path in probe.paths if path.is_open}
    apart = [path for path in probe.paths if path.crosses_rails and _rails_of(path) not in joined]
    for place in locate(
        [path for path in probe.paths if not path.crosses_rails or _rails_of(path) in joined], _is_shut
    ):
        is_roce = place.paths[0].source.is_roce
        causes = "addresses, routes, VLAN and filters" if is_roce else "subnet manager and partitions"
        yield critical(
            place.nics,
            f"no {place.packets} arrive, so a job will hang or fail at its first collective",
            evidence=place.evidence(_describe),
            fix=f"Run `hostcheck run` on the hosts. Then check the {causes} at {place.where}.",
        )
    working = {path.source.rail for path in probe.paths if path.is_open}
    for place in locate([path for path in apart if _rails_of(path) <= working], _is_shut):
        yield (critical if probe.must_cross_rails else info)(
            place.nics,
            f"no packets pass, and NCCL {'will' if probe.must_cross_rails else 'may'} try to connect across rails",
            evidence=place.evidence(_describe),
            fix="If the rails are separate networks by design, set NCCL_CROSS_NIC=0. Otherwise check the routes "
            "between them.",
            kind="across-rails",
        )


def _rails_of(path: Path) -> frozenset[int]:
    return frozenset((path.source.rail, path.target.rail))


def _is_shut(path: Path) -> bool:
    return not path.is_open


def _describe(path: Path) -> str:
    return path.failure or f"none of {path.lost} packets arrived"
