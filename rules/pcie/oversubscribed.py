from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import AT_PCIE_LINK
from hostcheck.rules.views.topology.devices import Devices, Gpu
from hostcheck.rules.views.topology.pcie_hops import PcieHop, PcieHops


@rule("pcie-switch-oversubscribed", scope="node")
def shared_uplink(hop: PcieHop, hops: PcieHops, devices: Devices, policy: Policy) -> Iterator[Finding | Unchecked]:
    """The GPUs under a PCIe switch have far more bandwidth than its uplink.

    They wait for each other when they load data from host memory. A ratio above 4:1 is a warning. Lower ratios are
    common, and get a note only if they reach the threshold `oversubscription_info`. The ratio uses the links' maximum
    rates, so a degraded uplink is not reported twice.
    """
    gpus = [end for end in hop.ends if isinstance(end, Gpu)]
    if len(gpus) < 2 or hop.upper is None or devices.is_guest.assuming(False):
        raise NotApplicable
    own = []
    for gpu in gpus:
        above = hops.above(gpu)
        own.append(next(each for each in above if each.gpu or each is above[-1]))
    ratio = round(sum(each.expected.value.gbps for each in own) / hop.expected.value.gbps, 1)
    is_alarm = ratio > policy.thresholds.oversubscription_warning
    if is_alarm or ratio >= policy.thresholds.oversubscription_info:
        require(devices.is_guest)
        yield (warning if is_alarm else info)(
            hop,
            f"{len(gpus)} GPUs share one {hop.expected.value} uplink, which is oversubscribed {ratio:g}:1",
            evidence=[f"each GPU's link is {own[0].expected.value}", f"the uplink is {hop.expected.value}"],
            fix="Spread the GPUs over more root ports, if the chassis has a dual-root mode. "
            "It matters only to jobs that move much data between host and GPU.",
            steps=[AT_PCIE_LINK],
        )
