from collections.abc import Iterator, Mapping

from hostcheck.collectors.gpu.tools.nvidia_query import Clocks, Health
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, shell, unchecked, warning
from hostcheck.rules.history import MIN_BASELINE_AGE, History
from hostcheck.rules.siblings import usual
from hostcheck.rules.steps import (
    Stage,
    change,
)
from hostcheck.rules.views.topology.devices import PASS_THROUGH_DRIVERS, Devices, Gpu
from hostcheck.rules.views.topology.gpu_health import health_of

_COOL = "Check its fans or coolant, the server's inlet air, and that its heat sink is seated. To watch it:"
_POWER = "The server triggered the brake. Check its power supplies and their feeds, and the BMC's log. To watch it:"
# For each reason: the summary, the fix, and whether one reading is enough for an alarm. The most serious come first.
_REASONS = {
    "hw_power_brake_slowdown": ("is slowed by the power brake", _POWER, True),
    "hw_thermal_slowdown": ("is too hot, so its hardware slows it down", _COOL, True),
    "sw_thermal_slowdown": ("is too hot, so its driver slows it down", _COOL, False),
    "hw_slowdown": ("is slowed by its hardware", "Check its cooling and the power supplies. To watch it:", False),
}
_LASTING_SHARE = 0.1  # of the time between two readings
_SAME_LIMIT_SHARE = 0.98
_BUSY_PERCENT = 80
# Heavy matrix work at the power cap runs up to a third slower than light work does.
_CLOCK_SHARE, _CAPPED_CLOCK_SHARE = 0.75, 0.6


@rule("gpu-throttled", scope="node", explained_by=["device-missing", "gpu-errors"], is_event=True)
def slowed(gpu: Gpu, host: Host, history: History, devices: Devices) -> Iterator[Finding | Unchecked]:
    """A GPU is slowed by heat or the power brake, or its clock or power limit is far below the other GPUs'.

    Every collective waits for that GPU. Hardware thermal slowdown and the power brake count at once. Other slowdowns
    are a note until they show in two readings, or last for a tenth of the time between them. A busy GPU is also flagged
    if its clock is below 75% of the other busy GPUs' median, or below 60% while it is at its power cap.

    Normal power capping, idle GPUs, equal limits on all GPUs, and AMD GPUs are not flagged.
    """
    clocks = _clocks_of(gpu, host)
    slow_clock = list(_slow_clock(gpu, host, devices))
    if all(fact.absent for fact in clocks.slowdowns.values()) and not slow_clock:
        raise NotApplicable
    yield from (unchecked(gpu, fact) for fact in clocks.slowdowns.values() if not fact.known and not fact.absent)
    before, seconds = _earlier(gpu, host, history)
    found = []
    for reason, (what, fix, is_enough) in _REASONS.items():
        fact = clocks.slowdowns[reason]
        evidence = [f"{fact.origin}: Active"] if fact.or_none() else []
        lasts = bool(evidence) and f"{reason} active" in before
        share = 0.0
        if reason in before and reason in clocks.microseconds:
            share = (clocks.microseconds[reason] - before[reason]) / 1e6 / seconds
            lasts = share >= _LASTING_SHARE
            if lasts:
                evidence.append(f"{reason} for {min(share, 1):.0%} of the last {seconds:.0f} s")
        if evidence:
            found.append(
                (warning if is_enough or lasts else info)(
                    gpu,
                    what,
                    evidence=evidence,
                    fix=fix,
                    commands=[_watch(gpu)],
                    kind="power" if reason == "hw_power_brake_slowdown" else "heat",
                    peak=min(share, 1),
                )
            )
    if found and slow_clock and not any(finding.is_alarm for finding in found):
        # The clock shows that the slowdown is real, so it needs no second reading.
        found = [found[0]._replace(severity="warning", evidence=found[0].evidence + slow_clock[0].evidence)]
    yield from sorted(found or slow_clock, key=lambda finding: not finding.is_alarm)[:1]


def _slow_clock(gpu: Gpu, host: Host, devices: Devices) -> Iterator[Finding]:
    own_health = health_of(gpu, host).value
    clocks = own_health.clocks
    siblings = [health_of(each, host) for each in devices.gpus if each.model == gpu.model and each.number != gpu.number]
    busy = [health.value.clocks for health in siblings if health.known and _is_busy(health.value)]
    if not busy or not _is_busy(own_health):
        return
    own, wanted = clocks.sm_mhz.value, sorted(each.sm_mhz.value for each in busy)[(len(busy) - 1) // 2]
    is_capped = clocks.is_power_capped.or_none()
    if is_capped and any(
        clocks.power_limit.assuming(0) < each.power_limit.assuming(0) * _SAME_LIMIT_SHARE for each in busy
    ):
        return  # The low limit is the cause, and has its own finding.
    if own < wanted * (_CAPPED_CLOCK_SHARE if is_capped else _CLOCK_SHARE):
        yield warning(
            gpu,
            f"is busy at {own} MHz, while the other busy GPUs run at {wanted} MHz",
            evidence=[f"{clocks.sm_mhz} MHz", f"{own_health.load.busy_percent}%"],
            fix="If its clock was locked, unlock it with `nvidia-smi --reset-gpu-clocks`. Otherwise check its "
            "cooling and power, and reset the GPU. To watch it:",
            commands=[_watch(gpu)],
            kind="clock",
            peak=1 - own / wanted,
        )


def _is_busy(health: Health) -> bool:
    return health.clocks.sm_mhz.known and health.load.busy_percent.assuming(0) >= _BUSY_PERCENT


def _watch(gpu: Gpu) -> str:
    return shell("nvidia-smi", "-q", "-d", "PERFORMANCE,TEMPERATURE,POWER", "-i", gpu.bdf)


@slowed.also()
def low_power_limit(gpu: Gpu, host: Host, devices: Devices) -> Iterator[Finding | Unchecked]:
    clocks = _clocks_of(gpu, host)
    if clocks.power_limit.absent:
        raise NotApplicable
    healths = [health_of(each, host) for each in devices.gpus if each.model == gpu.model]
    alike = [health.value.clocks for health in healths if health.known]
    # Cards of one model from two makers may differ by design.
    default = clocks.default_power_limit.or_none()
    limits = [each.power_limit for each in alike if each.default_power_limit.or_none() == default]
    highest = max((limit.assuming(0) for limit in limits), default=0)
    # A few that were raised above the default do not make the rest low.
    wanted = max(usual(limits) or 0, min(highest, default or highest))
    if clocks.power_limit.value < wanted * _SAME_LIMIT_SHARE:
        command = ("nvidia-smi", "-i", gpu.bdf, "--power-limit", f"{wanted:g}")
        yield warning(
            gpu,
            f"has a power limit of {clocks.power_limit.value:g} W, but the other GPUs have {wanted:g} W",
            evidence=[f"{clocks.power_limit} W"],
            fix="Raise its limit, and find what lowered it:",
            commands=[change(Stage.PCI, *command, device=gpu.ids[0], is_lost_at_boot=False)],
            kind="power-limit",
        )


def _clocks_of(gpu: Gpu, host: Host) -> Clocks:
    if gpu.is_amd or (gpu.pci and gpu.pci.driver.or_none() in PASS_THROUGH_DRIVERS):
        raise NotApplicable
    return health_of(gpu, host).value.clocks


def _earlier(gpu: Gpu, host: Host, history: History) -> tuple[Mapping[str, int], float]:
    """Return the earlier counts and their age, or nothing if both readings come from one nvidia-smi call."""
    baseline, now = history.baseline, host.nvidia.read_at
    if baseline is None or now is None or baseline.boot_id != host.clock.boot_id.or_none():
        return {}, 0
    before = baseline.counts.get(f"gpu {gpu.bdf}", {})
    seconds = now - before.get("read at", now)
    return (before, seconds) if seconds >= MIN_BASELINE_AGE else ({}, 0)
