from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.counter_names import MEANINGS
from hostcheck.collectors.nic.link_records import LinkReading
from hostcheck.collectors.nic.queries.mlxlink import device_argument
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, shell, unchecked, warning
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.margin import (
    DARK_DBM,
    Cable,
    ErrorRatio,
    lanes_in_use,
    lanes_of,
    ratio_by_counters,
    ratio_by_mlxlink,
)
from hostcheck.rules.views.fabric.rails import Rails

_CLEAN = "Clean and reseat both ends of {cable}; if that does not help, replace it."
_STEPS = {
    ("receives", "too little"): _CLEAN,
    ("receives", "too much"): "Check that the optic at the far end of {cable} is suitable for such a short fibre.",
    ("sends", "too little"): "Replace the module at the host's end of {cable}.",
    ("sends", "too much"): "Replace the module at the host's end of {cable}.",
}
_COOL = "Check the fans and the air around the host's end of {cable}."
_CANNOT_BE_READ = (Cause.NOT_CAPTURED, Cause.NOT_SUPPORTED)


class _Sign(NamedTuple):
    what: str
    evidence: list[str]
    step: str


@rule("rdma-link-marginal", scope="node", explained_by=["rdma-port-down"], is_event=True)
def little_margin(cable: Cable, host: Host, views: Views, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A link works, but is close to failing.

    A link often degrades for days before it loses a packet. Forward error correction (FEC) can repair up to 24 bad bits
    in 100,000, and the alarm is at 1. A module's light and temperature are compared with its own warning limits (alarm
    limits on InfiniBand). Copper has no such readings. A dark lane on a link at its full rate is unused, and is
    ignored. Lanes count from 1.

    InfiniBand needs mlxlink or mstlink. Modules are slow to read, so each run reads a few and caches the results;
    `--sample 10` reads all.
    """
    signs = list(_module_signs(cable, cable.reading.value, views[Rails])) if cable.reading.known else []
    ratio = None
    try:
        ratio = _error_ratio(cable, host, views)
    except Unseen as unseen:
        yield unchecked(cable, unseen)
    # If this kind of port or input never shows the module, judging the error ratio alone is enough.
    if not cable.reading.known and cable.reading.cause not in _CANNOT_BE_READ:
        yield unchecked(cable, cable.reading)
    elif not cable.reading.known and not _counts_fec(cable, host):
        if cable.reading.cause is Cause.NOT_SUPPORTED:
            raise NotApplicable
        yield unchecked(cable, cable.reading)
    elif not ratio and not signs and not (cable.reading.known and _has_limits(cable.reading.value)):
        raise NotApplicable
    is_high = ratio is not None and ratio.value > 0 and ratio.value >= policy.thresholds.fec_error_ratio
    if ratio and is_high:
        signs.append(_ratio_sign(ratio, policy))
    if signs:
        yield _finding(cable, signs, needs_clearing=is_high and not _counts_fec(cable, host))


def _counts_fec(cable: Cable, host: Host) -> bool:
    readings = host.counters.netdevs.get(cable.name, {}) if cable.is_ethernet else {}
    counters = (fact for name, fact in readings.items() if MEANINGS[name].signal == "fec_corrected_errors")
    return any(fact.cause not in _CANNOT_BE_READ for fact in counters)


def _error_ratio(cable: Cable, host: Host, views: Views) -> ErrorRatio | None:
    has_mlxlink = cable.reading.known and cable.reading.value.error_ratio is not None
    if _counts_fec(cable, host):
        try:
            return ratio_by_counters(cable, views[CounterGrowth])
        except Unseen:
            if not has_mlxlink:
                raise
    return ratio_by_mlxlink(cable, host, views[History]) if cable.reading.known else None


def _has_limits(reading: LinkReading) -> bool:
    return any(gauge.values and gauge.limits for gauge in (reading.temperature, reading.received, reading.sent))


def _ratio_sign(ratio: ErrorRatio, policy: Policy) -> _Sign:
    lane = f", most on lane {ratio.worst_lane}" if ratio.worst_lane else ""
    summary = (
        f"the error ratio before FEC is {ratio.value:.1e}, and the limit is {policy.thresholds.fec_error_ratio:.0e}"
    )
    return _Sign(f"FEC has to correct too many bits{lane}", [summary, *ratio.evidence], _CLEAN)


def _module_signs(cable: Cable, reading: LinkReading, rails: Rails) -> Iterator[_Sign]:
    origin, lanes = cable.reading.origin, lanes_in_use(reading)
    for verb, gauge, levels in (
        ("receives", reading.received, {lane.number: lane.received for lane in lanes}),
        ("sends", reading.sent, {lane.number: lane.sent for lane in lanes}),
    ):
        low, high = gauge.limits or (-1e9, 1e9)
        for amount, side, limit in (("too little", -1, low), ("too much", 1, high)):
            beyond = {at: level for at, level in levels.items() if level is not None and (level - limit) * side > 0}
            lines = [f"{origin}: lane {at} {verb} {level:.2f} dBm" for at, level in beyond.items()]
            if beyond:
                evidence = [*lines, f"the module's allowed range is {low:.2f} to {high:.2f} dBm"]
                yield _Sign(f"{_lanes(list(beyond), verb)} {amount} light", evidence, _STEPS[verb, amount])
    if dark := _lost_lanes(cable, reading, rails):
        evidence = [f"{origin}: {_lanes(dark, 'sends')} light, and none comes back"]
        yield _Sign(f"{_lanes(dark, 'receives')} no light", evidence, _CLEAN)
    if reading.temperature.values and reading.temperature.limits:
        celsius, (low, high) = reading.temperature.values[0], reading.temperature.limits
        if not low <= celsius <= high:
            evidence = [f"{origin}: the module is at {celsius:g} C, and its allowed range is {low:g} to {high:g} C"]
            yield _Sign(f"the module is too {'hot' if celsius > high else 'cold'}", evidence, _COOL)


def _lost_lanes(cable: Cable, reading: LinkReading, rails: Rails) -> list[int]:
    """Return the lanes that send light but receive none, unless the link runs at its full rate."""
    sending = [lane for lane in lanes_of(reading) if lane.sent is not None and lane.sent > DARK_DBM]
    if cable.rail is None or cable.rail.port.is_asked_about:
        is_all_dark = max(reading.received.values, default=0) <= DARK_DBM
        is_cut = is_all_dark and reading.received.limits and reading.is_up is None
        return [lane.number for lane in sending] if is_cut else []
    equals = (each for each in rails.active if each.nic.model == cable.rail.nic.model and len(each.members) < 2)
    best = max((each.port.gbps.assuming(0) for each in equals), default=0)
    if cable.rail.port.gbps.assuming(best) >= best:
        return []
    return [lane.number for lane in sending if lane.received is not None and lane.received <= DARK_DBM]


def _lanes(numbers: list[int], verb: str) -> str:
    if len(numbers) == 1:
        return f"lane {numbers[0]} {verb}"
    return f"lanes {', '.join(map(str, numbers))} {verb.removesuffix('s')}"


def _finding(cable: Cable, signs: list[_Sign], needs_clearing: bool) -> Finding:
    part = cable.reading.value.part if cable.reading.known else None
    named = f"the cable{f' ({part})' if part else ''} to {cable.switch or 'its switch port'}"
    templates = dict.fromkeys(sign.step for sign in signs)
    steps = [template.format(cable=named) for template in templates]
    if needs_clearing:
        device = cable.rail and (cable.rail.physical or cable.rail.device)
        argument = device_argument(device.name, device.bdf) if device else cable.name
        steps.append(f"Then clear its counters, with `{shell('mlxlink', '-d', argument, '-pc')}`.")
    return warning(
        cable,
        f"the link is close to failing: {'; '.join(sign.what for sign in signs)}",
        evidence=[line for sign in signs for line in sign.evidence],
        fix=" ".join(steps),
    )
