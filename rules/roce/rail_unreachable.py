from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical
from hostcheck.rules.views.fabric.measured import Measurement, Measurements


@rule("roce-rail-unreachable", scope="network", commands=("probe",))
def unreachable(measured: Measurement, measurements: Measurements) -> Iterator[Finding | Unchecked]:
    """`probe --peer` got no RDMA traffic through to the same rail of the peer.

    A job on both hosts fails at its first collective, or hangs. InfiniBand rails are judged too. A failure before
    any RDMA packet is due, such as a firewall on perftest's TCP port, leaves the rail unchecked.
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
