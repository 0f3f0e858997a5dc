from collections.abc import Iterator

from hostcheck.collectors.gpu.tools.nvidia_query import FabricRegistration
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.system import BOOTING
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, critical, info, unchecked, warning
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import (
    restart_service,
)
from hostcheck.rules.views.topology.devices import Devices, Gpu, unseen_devices
from hostcheck.rules.views.topology.gpu_health import has_switched_baseboard, health_of

_FABRIC = Named("NVLink fabric")
_NOT_RUNNING = "no nv-fabricmanager process is running"
_RESTART = (
    "journalctl -b -u nvidia-fabricmanager",
    restart_service("nvidia-fabricmanager")._replace(needs_idle_gpus=True),
)
_ON_THE_HOST = "Fabric Manager must be running, and its version must match the driver's. Its log says what went wrong."
_ON_THE_SWITCHES = "Check the NVLink partition and Fabric Manager on the switch trays, then reset these GPUs."
_BAD_HEALTH = {
    "summary": ("Unhealthy", "Limited Capacity"),
    "bandwidth": ("Degraded",),
    "route_unhealthy": ("True",),
    "route_recovery_in_progress": ("True",),
    "access_timeout_recovery": ("True",),
}


@rule("gpu-fabric-not-ready", scope="node", explained_by=["device-missing", "gpu-driver-unresponsive"])
def fabric_not_ready(devices: Devices, host: Host, policy: Policy, history: History) -> Iterator[Finding | Unchecked]:
    """GPUs have not joined their NVSwitch fabric, or the fabric is unhealthy.

    Until Fabric Manager has set up the switches, CUDA fails with error 802, "system not yet initialized", although
    nvidia-smi looks normal. In a multi-node fabric such as GB200's, such a GPU cannot reach its peers over NVLink. A100
    reports no state, so the rule looks for Fabric Manager's process, unless that runs on a switch tray, or outside this
    VM or container.

    Waiting is normal in shared NVSwitch mode, and a note within `boot_grace_seconds` of boot.
    """
    yield from unseen_devices(devices.all_gpus_seen)
    fabrics = []
    for gpu in devices.gpus:
        if gpu.is_amd:
            continue
        health = health_of(gpu, host)
        if health.known and health.value.fabric.known:
            fabrics.append((gpu, health.value.fabric.value))
        elif not health.known:
            yield unchecked(gpu, health)
        elif not health.value.fabric.absent:
            yield unchecked(gpu, health.value.fabric)
    has_own_switch = has_switched_baseboard(host, devices)
    if not fabrics and not has_own_switch:
        raise NotApplicable
    runs = host.processes.runs("nv-fabricmanage")
    is_stopped = has_own_switch and host.nvidia.sees_fabric_manager and runs.or_none() is False
    is_booting = host.clock.is_booting(policy.thresholds.boot_grace_seconds)
    judged = [each for each in fabrics if each[1].state == "Completed" or not host.nvidia.shares_switches]
    findings = list(_judge_states(judged, is_stopped, is_booting, devices.on_grace))
    # A GPU that was reset takes a while to join again, so one answer is enough only if no GPU may ever have joined.
    has_worked = not history.is_first_run or any(not _problem(fabric) for _, fabric in judged)
    for finding in findings:
        is_doubtful = finding.severity == "critical" and has_worked and not is_stopped
        yield finding._replace(confirm_after=0) if is_doubtful else finding
    if is_booting and (is_stopped or any(not finding.is_alarm for finding in findings)):
        yield Unchecked((), str(_FABRIC), BOOTING)
    if is_stopped and not findings:
        # GPUs that have registered keep working, until one is reset or a job needs a multicast group.
        yield (info if is_booting else warning if fabrics else critical)(
            _FABRIC,
            "Fabric Manager is not running",
            evidence=[f"the host has NVSwitches, and {_NOT_RUNNING}"],
            fix=_ON_THE_HOST,
            commands=_RESTART,
            affects=() if fabrics else devices.gpus,
            kind="manager-stopped",
        )
    elif not fabrics and not runs.or_none():
        yield Unchecked((), "Fabric Manager", runs.why or "the host's processes cannot be seen from here")


def _judge_states(
    fabrics: list[tuple[Gpu, FabricRegistration]], is_stopped: bool, is_booting: bool, on_grace: bool
) -> Iterator[Finding]:
    problems: dict[str, list[Gpu]] = {}
    for gpu, fabric in fabrics:
        if problem := _problem(fabric):
            problems.setdefault(problem, []).append(gpu)
    if not problems:
        return
    affected = [gpu for gpus in problems.values() for gpu in gpus]
    has_failed = any(fabric.status not in (None, "Success") and fabric.state == "Completed" for _, fabric in fabrics)
    is_waiting = any(fabric.state != "Completed" for _, fabric in fabrics)
    is_unusable = any(fabric.health.get("summary") == "Unhealthy" for _, fabric in fabrics)
    if has_failed or is_waiting:
        alarm, what = info if is_booting and not has_failed else critical, "have not joined it"
    else:
        alarm, what = critical if is_unusable else warning, "report that it is degraded"
    evidence = [f"nvidia-smi -q -x: {', '.join(map(str, gpus))}: fabric {text}" for text, gpus in problems.items()]
    yield alarm(
        _FABRIC,
        f"{len(affected)} of {len(fabrics)} GPUs {what}",
        evidence=[*evidence, _NOT_RUNNING] if is_stopped else evidence,
        fix=_ON_THE_SWITCHES if on_grace else _ON_THE_HOST,
        commands=["nvidia-smi -q | grep -A 12 Fabric"] if on_grace else _RESTART,
        affects=affected,
        kind="not-joined" if has_failed or is_waiting else "impaired",
    )


def _problem(fabric: FabricRegistration) -> str:
    if fabric.state != "Completed":
        return f"state {fabric.state}"
    if fabric.status not in (None, "Success"):
        return f"status {fabric.status}"
    bad = [name for name, values in _BAD_HEALTH.items() if fabric.health.get(name) in values]
    if fabric.health.get("incorrect_configuration", "None") not in ("None", "N/A", "Not Supported", ""):
        bad.append("incorrect_configuration")
    return ", ".join(f"{name} {fabric.health[name]}" for name in bad)
