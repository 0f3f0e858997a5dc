from collections.abc import Iterator

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.counters import AER_KINDS
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, critical, info, unchecked, warning
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import AT_PCIE_LINK
from hostcheck.rules.views.fabric.boot_totals import UNDATED, stands_out
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.topology.kernel_events import KernelEvents
from hostcheck.rules.views.topology.pcie_hops import PcieHop, PcieHops

_RESEAT = "The fault is in this host. Reseat the card and its riser or cable. If the errors continue, replace them."
_HARMLESS = {"correctable": "correctable NonFatalErr", "nonfatal": "nonfatal UnsupReq"}
_MANY = {"correctable": 100, "nonfatal": 10}
_LOGGED_IN_AN_HOUR = 10


@rule("pcie-errors", scope="node", explained_by=["device-missing"], is_event=True)
def rising(
    hop: PcieHop, host: Host, growth: CounterGrowth, rails: Rails, policy: Policy
) -> Iterator[Finding | Unchecked]:
    """A PCIe link of a GPU or fabric NIC is logging errors.

    Corrected errors cost retransmissions, and uncorrected ones can end a job. Both ends of the link are read.
    Unsupported requests are ignored, because drivers cause them when they probe. If the firmware handles AER, the
    kernel may count nothing, but ConnectX on Ethernet still counts its link's recoveries.

    On a first run, a fatal error since boot is only a warning, because its time is unknown. A link with ten times as
    many errors as similar links gets a note. In a pasted kernel log, one uncorrected error, or ten corrected ones
    within an hour, is an alarm.
    """
    ends = [device.bdf for device in (hop.upper, hop.lower) if device]
    if not any(map(host.counters.pcie.get, ends)):
        yield Unchecked(hop.ids, hop.lower.bdf, "the kernel shows no AER counters")
    deltas = [delta for end in ends for delta in growth.of_pcie(end).values()]
    yield from (unchecked(hop, delta) for delta in deltas if not delta.known)
    on_link = (rail for rail in rails.active if rail.nic.bdf == hop.lower.bdf)
    deltas += [delta for rail in on_link for delta in growth.of(rail, "pcie_recoveries")[:1]]
    risen = [delta.value for delta in deltas if delta.known and delta.value.raw]
    if not risen:
        return

    def count(name: str) -> int:
        return sum(delta.raw for delta in risen if name in (delta.name, delta.meaning.signal))

    uncorrected = count("fatal") + count("nonfatal") - count(_HARMLESS["nonfatal"])
    corrected = max(count("correctable") - count(_HARMLESS["correctable"]), count("pcie_recoveries"))
    if uncorrected > 0 or corrected / growth.seconds * 60 > policy.thresholds.pcie_correctable_per_minute:
        yield (critical if count("fatal") else warning)(
            hop,
            f"the PCIe link logged {corrected:,} corrected and {uncorrected:,} uncorrected errors",
            evidence=[delta for delta in risen if delta.name not in AER_KINDS] or risen,
            fix=_RESEAT,
            steps=[AT_PCIE_LINK],
        )


@rising.also()
def high_since_boot(host: Host, hops: PcieHops, history: History) -> Iterator[Finding]:
    def total(hop: PcieHop, kind: str) -> Fact[int]:
        """Return the count of the link's end that counted more."""
        counts = []
        for end in filter(None, (hop.upper, hop.lower)):
            readings = host.counters.pcie.get(end.bdf, {})
            if kind in readings and readings[kind].known:
                harmless = readings[_HARMLESS[kind]].assuming(0) if _HARMLESS.get(kind) in readings else 0
                counts.append(Known(readings[kind].value - harmless, readings[kind].origin))
        return max(counts, key=lambda count: count.value) if counts else Unknown(hop.lower.bdf, "no AER counters")

    for hop in hops.all if history.is_first_run else ():
        if (fatal := total(hop, "fatal")).assuming(0):
            what = "the PCIe link has had a fatal error since boot"
            yield warning(hop, what, evidence=[fatal], fix=_RESEAT, steps=[AT_PCIE_LINK], kind="fatal-since-boot")
            continue
        if not (high := [kind for kind, least in _MANY.items() if total(hop, kind).assuming(0) >= least]):
            continue
        others = [each for each in hops.all if each is not hop]
        alike = [each for each in others if each.lower.class_id.or_none() == hop.lower.class_id.or_none()] or others
        evidence = []
        for kind in high:
            if line := stands_out(total(hop, kind), [total(each, kind) for each in alike], _MANY[kind]):
                evidence.append(line)
        if evidence:
            what = "the PCIe link has logged far more errors than the other links"
            yield info(hop, what, evidence=evidence, fix=f"{_RESEAT} {UNDATED}", kind="since-boot")
    raise NotApplicable


@rising.also()
def in_the_log(host: Host, hops: PcieHops, events: KernelEvents) -> Iterator[Finding]:
    """Judge the errors in a pasted kernel log. On a live host, the counters show whether errors continue."""
    for bdf, logged in () if host.has_pci_sysfs else events.of("aer").items():
        hop = next((hop for hop in hops.all if bdf in (hop.lower.bdf, hop.upper and hop.upper.bdf)), None)
        corrected = [event for event in logged if event.detail.startswith("Correct")]
        uncorrected = [event for event in logged if event not in corrected]
        recent = [event for event in corrected if (corrected[-1].uptime or 0) - (event.uptime or 0) < 3600]
        grade = warning if uncorrected or len(recent) >= _LOGGED_IN_AN_HOUR else info
        if any(event.is_fatal for event in uncorrected):
            grade = critical
        is_on_another_link = not hop and hops.all and bdf in host.pci.assuming({})
        yield (info if is_on_another_link else grade)(
            hop or Named(f"PCIe device {bdf}", (bdf,)),
            f"the PCIe link logged {'uncorrected' if uncorrected else 'corrected'} errors",
            evidence=[f"kernel log: {event}" for event in (uncorrected or corrected)[-3:]],
            fix=_RESEAT,
            steps=[AT_PCIE_LINK],
            kind="logged",
        )
    raise NotApplicable
