from collections.abc import Iterator

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.counter_limits import gaps_in
from hostcheck.rules.views.fabric.lossless import RocePort, pfc_line


@rule("roce-lossless-drops", scope="network", commands=("run", "qos"), explained_by=["pfc-storm"], is_event=True)
def dropped(port: RocePort, growth: CounterGrowth) -> Iterator[Finding | Unchecked]:
    """The NIC drops received packets on a priority that PFC should keep lossless.

    Either the switch ignores this host's pauses, or the NIC's buffer headroom is too small for the cable. Drops on
    other priorities are not flagged.
    """
    if not (protected := port.qos.pfc.value):
        raise NotApplicable
    deltas = growth.of(port.rail, "discards", "roce_discards")
    yield from gaps_in(port.rail, deltas)
    risen = [delta.value for delta in deltas if delta.known and delta.value.raw]
    if not set(port.priorities) <= set(protected):
        risen = [delta for delta in risen if delta.meaning.signal != "roce_discards"]
    lossless = [
        delta for delta in risen if delta.meaning.priority in protected or delta.meaning.signal == "roce_discards"
    ]
    if lossless:
        yield warning(
            port.rail,
            "packets were dropped on a lossless priority",
            evidence=[*lossless, pfc_line(port)],
            fix=f"Packets kept arriving after this host sent pauses. Check that {port.rail.far_end} has PFC on the "
            "same priority. If it does, raise the NIC's cable length setting or buffer size.",
        )
