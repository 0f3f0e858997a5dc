"""The most that a ring collective can move through a host's rails, where findings lower it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hostcheck.collectors.names import fold
from hostcheck.rules.finding import Finding
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.pcie_hops import PcieHop, PcieHops
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles


class Ceiling(NamedTuple):
    """Stored in reports, so the fields' names stay as they are."""

    gigabytes_per_second: float
    full_gigabytes_per_second: float
    set_by: Sequence[str]

    def __str__(self) -> str:
        return (
            f"Ring collectives can reach at most {self.gigabytes_per_second:.0f} of "
            f"{self.full_gigabytes_per_second:.0f} GB/s,"
            f" limited by {fold(self.set_by)} (calculated from link rates)."
        )


class _Limit(NamedTuple):
    gbps: float
    cause: str


def ring_ceiling(views: Views, findings: Sequence[Finding]) -> Ceiling | None:
    """Return the rings' bandwidth limit. Rails carry equal shares, so the slowest decides. May raise Unseen."""
    blamed: dict[str, set[str]] = {}
    for finding in findings:
        for subject in finding.subjects if finding.is_alarm else ():
            blamed.setdefault(subject, set()).add(finding.rule)
    rails = views[Rails].all
    if not blamed or not rails or not views[Devices].gpus:
        return None
    choice = views[TransportChoices].of(views[NcclSetups].all[0])
    if choice.transport.or_none() == "socket" and views[Rails].active:
        return None  # TCP's pace does not follow from link rates.
    taken = {nic.name for nic in choice.nics}
    working, lost = [], list(_missing_nics(views, findings))
    for rail in rails:
        rules = blamed.get(rail.nic.name, set())
        is_cut_off = not rail.is_active or (rail.legs and not any(leg.is_up.value for leg in rail.legs))
        is_left_out = "nccl-hca-selection" in rules and choice.transport.known and rail.nic.name not in taken
        if is_left_out or (is_cut_off and rules) or "device-missing" in rules:
            lost.append(str(rail))
        elif not is_cut_off:
            working.append(rail)
    if not working:
        return None
    limits = [*(_line_rate(rail) for rail in working), *_pcie_limits(working, views, blamed)]
    pace = min(limit.gbps for limit in limits)
    full_pace = min(_full_rate(rail, views, blamed.get(rail.nic.name, set())) for rail in working)
    slowest = [limit.cause for limit in limits if limit.gbps == pace < full_pace]
    if not lost and not slowest:
        return None
    full = (len(working) + len(lost)) * full_pace / 8
    return Ceiling(round(len(working) * pace / 8, 1), round(full, 1), list(dict.fromkeys(slowest + lost)))


def _missing_nics(views: Views, findings: Sequence[Finding]) -> Iterator[str]:
    """Yield a name for each rail that the host should have, but lacks."""
    present = {name for gpu in views[Devices].gpus for name in gpu.ids}
    present |= {name for nic in views[Roles].fabric for name in nic.ids}
    present |= {seen.bdf for seen in views[History].devices if seen.kind == "gpu"}
    subjects = [each.subjects[0] for each in findings if each.rule == "device-missing" and each.is_alarm]
    named = {subject for subject in subjects if subject not in {*present, "gpus", "fabric-nics"}}
    yield from sorted(named)
    if "fabric-nics" in subjects:
        remembered = sum(seen.kind == "nic" for seen in views[History].devices)
        short = max(remembered, views[Policy].expected_fabric_nics or 0) - len(views[Roles].fabric) - len(named)
        yield from ["a missing NIC" if short == 1 else "missing NICs"] * short


def _line_rate(rail: Rail) -> _Limit:
    # A bond's rate already leaves out a member that is down.
    share = sum(leg.is_up.value for leg in rail.legs) / len(rail.legs) if rail.legs and not rail.is_bond else 1
    return _Limit(rail.gbps.value * share, str(rail))


def _full_rate(rail: Rail, views: Views, rules: set[str]) -> float:
    if rules.isdisjoint(("rdma-rate-degraded", "rdma-port-down")):
        return _line_rate(rail).gbps
    siblings = [each.gbps.assuming(0) for each in views[Rails].active]
    before = [seen.gbps or 0 for seen in views[History].devices if seen.bdf == rail.nic.bdf]
    return max(*siblings, *before, views[Policy].expected_gbps or 0)


def _pcie_limits(rails: Sequence[Rail], views: Views, blamed: dict[str, set[str]]) -> Iterator[_Limit]:
    """Yield the limit of each degraded PCIe link, which is shared by the rails whose traffic crosses it."""
    hops = views[PcieHops]
    crossings: Counter[str] = Counter()
    for rail in rails:
        own = {hop.lower.bdf for hop in hops.above(rail.nic)}
        gpus = [placed.gpu for placed in views[Placement].gpus if placed.nic is rail.nic]
        crossed = {hop.lower.bdf for hop in hops.above(rail.nic)[-1:]}
        # Of a NIC that serves several GPUs, one ring takes only one of them.
        for gpu in gpus if len(gpus) == 1 else ():
            crossed |= own ^ {hop.lower.bdf for hop in hops.above(gpu)}
        crossings.update(crossed)
    for hop in hops.all:
        if crossings[hop.lower.bdf] and "pcie-link-degraded" in blamed.get(hop.lower.bdf, ()):
            yield _Limit(_pcie_rate(hop) / crossings[hop.lower.bdf], str(hop).partition(" (")[0])


def _pcie_rate(hop: PcieHop) -> float:
    link, expected = hop.lower.link.value, hop.expected.value
    # An idle GPU slows its link, so a narrow one's speed says nothing.
    return (link._replace(speed=expected.speed) if hop.gpu and link.width < expected.width else link).gbps
