import re
from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unknown
from hostcheck.collectors.gpu.tools.nvidia_query import Health
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.system import BOOTING
from hostcheck.collectors.machine.tools.dmesg import EventKind, KernelEvent
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import (
    SEVERITIES,
    Finding,
    Named,
    Severity,
    Subject,
    Unchecked,
    critical,
    info,
    shell,
    unchecked,
    warning,
)
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.topology.devices import PASS_THROUGH_DRIVERS, Devices, Gpu
from hostcheck.rules.views.topology.gpu_health import health_of
from hostcheck.rules.views.topology.kernel_events import KernelEvents

_REPLACE = "Drain the node and have the GPU replaced."
_POWER_CYCLE = "Drain the node and power-cycle it. If the fault returns, have the GPU reseated or replaced."
_RESET = "Drain the node and reset the GPU, or reboot. If the fault returns, have the GPU replaced."
_WATCH = "Nothing to do unless it keeps happening."
_NO_START = "has its driver, but fails to start"
_NEEDS_RECOVERY = "needs recovery, according to its driver"
_REMEDIES = (_WATCH, _RESET, _POWER_CYCLE, _REPLACE)

# From NVIDIA's Xid catalogue, and the driver's nverror.h for the newest.
_XIDS: dict[int, tuple[Severity, str, str]] = {
    48: ("critical", "had a double-bit memory error", _RESET),
    64: ("critical", "failed to remap a faulty memory row", _REPLACE),
    74: ("critical", "had an NVLink error", _RESET),
    79: ("critical", "fell off the bus", _POWER_CYCLE),
    95: ("critical", "had an uncontained memory error", _RESET),
    140: ("critical", "had an unrecovered memory error", _RESET),
    62: ("critical", "had a micro-controller halt", _RESET),
    119: ("critical", "had a firmware timeout", _RESET),
    120: ("critical", "had a firmware error", _RESET),
    143: ("critical", "failed to initialise", _POWER_CYCLE),
    110: ("critical", "had a security fault", _RESET),
    136: ("critical", "failed to train a link", _RESET),
    158: ("critical", "had a fatal timeout", _RESET),
    167: ("critical", "had a fatal PCIe timeout", _POWER_CYCLE),
    169: ("critical", "had a security micro-controller halt", _RESET),
    173: ("critical", "lost its NVLink-C2C link to the CPU", _POWER_CYCLE),
    # A program can cause some of these, so they do not drain the node.
    46: ("warning", "stopped processing", _RESET),
    109: ("warning", "had a context switch timeout", _RESET),
    155: ("warning", "had an NVLink error that software reported", _RESET),
    156: ("warning", "retired a faulty unit", _RESET),
    157: ("warning", "failed to retire a faulty unit", _RESET),
    161: ("warning", "failed to retire a faulty channel", _RESET),
    63: ("info", "remapped a faulty memory row", _WATCH),
    92: ("info", "had frequent single-bit memory errors", _WATCH),
    94: ("info", "had a contained memory error, which ended one program", _WATCH),
}
_RECOVERY_XID = 154
_NVLINK5_XIDS = range(144, 151)
_GPU_EVENTS: tuple[EventKind, ...] = ("xid", "no-start", "off-bus")


class _Symptom(NamedTuple):
    kind: str
    severity: Severity
    what: str
    remedy: str
    evidence: object
    is_xid: bool = False
    is_doubtful: bool = False  # A healthy GPU shows it too, while it is being reset or nvidia-smi does not answer.


@rule("gpu-errors", scope="node", explained_by=["device-missing"])
def nvidia_errors(gpu: Gpu, host: Host, events: KernelEvents) -> Iterator[Finding | Unchecked]:
    """A GPU or NVSwitch reports a serious Xid, uncorrectable memory errors, or a failure to start.

    It crashes jobs or corrupts their results. The rule reads Xids, SXids, ECC counts, row remapping and recovery
    requests on NVIDIA, and RAS counts and KFD nodes on AMD. A serious Xid is reported until a reboot or `hostcheck ack
    gpu-errors`, even if the kernel log has lost it.

    In a pasted kernel log, amdgpu's uncorrectable errors and failed resets, and NV_ERR_RESET_REQUIRED, are critical; a
    completed reset is a warning.

    Xids 63, 92 and 94, non-fatal NVLink errors and Xids of earlier boots are notes. Corrected errors, lifetime totals,
    hidden or excluded GPUs, unknown Xids and Xids that programs cause (13, 31, 43) or that follow from another (45) are
    not flagged.
    """
    if gpu.is_amd or (gpu.pci and gpu.pci.driver.or_none() in PASS_THROUGH_DRIVERS):
        raise NotApplicable
    health = health_of(gpu, host)
    facts: list[Fact[object]] = [host.xids, health]
    symptoms: list[_Symptom] = []
    if health.known:
        facts += [fact for fact in health.value.error_facts if not fact.absent]
        symptoms += _health_symptoms(health.value)
    yield from (unchecked(gpu, fact) for fact in facts if not fact.known)
    logged = events.of(*_GPU_EVENTS).get(gpu.bdf or "", [])
    for symptom in _logged_symptoms(logged, has_started=health.known and not health.value.is_lost):
        symptoms.append(symptom._replace(is_doubtful=symptom.kind == "no-start"))
    if gpu.bdf in host.nvidia.unstarted and not any(each.severity == "critical" for each in symptoms):
        evidence = "nvidia-smi lists the other GPUs, and not this one"
        symptoms = [_Symptom("no-start", "critical", _NO_START, _POWER_CYCLE, evidence, is_doubtful=True)]
    yield from _one_finding(gpu, symptoms)


@nvidia_errors.also()
def xids_of_unlisted_gpus(devices: Devices, events: KernelEvents) -> Iterator[Finding | Unchecked]:
    """Judge the GPUs that appear only in the kernel log, because they have left the bus."""
    logged = events.of(*_GPU_EVENTS)
    if not (unlisted := logged.keys() - {gpu.bdf for gpu in devices.gpus}):
        raise NotApplicable
    for bdf in sorted(unlisted):
        yield from _one_finding(Named(f"GPU {bdf}", (bdf,)), _logged_symptoms(logged[bdf], has_started=False))


@nvidia_errors.also()
def switch_errors(events: KernelEvents) -> Iterator[Finding | Unchecked]:
    if not (logged := events.of("sxid")):
        raise NotApplicable
    for bdf, own in logged.items():
        switch, fatal = Named(f"NVSwitch {bdf}", (bdf,)), [event for event in own if event.is_fatal]
        evidence = [f"kernel log: {event}" for event in (fatal or own)[-3:]]
        if fatal:
            fix = "Drain the node and power-cycle it. If the fault returns, send this report to the vendor:"
            yield critical(
                switch,
                "had a fatal error",
                evidence=evidence,
                fix=fix,
                commands=["nvidia-bug-report.sh"],
                steps=[REBOOT],
                kind="fatal",
            )
        else:
            yield info(switch, "had errors that were not fatal", evidence=evidence, fix=_WATCH)


@nvidia_errors.also()
def xids_of_earlier_boots(events: KernelEvents) -> Iterator[Finding | Unchecked]:
    for bdf in dict.fromkeys(event.device for event in events.of_earlier_boots):
        own = [event for event in events.of_earlier_boots if event.device == bdf and event.kind in _GPU_EVENTS]
        if grave := [each for each in _logged_symptoms(own, has_started=False) if each.severity == "critical"]:
            yield info(
                Named(f"GPU {bdf}", (bdf,)),
                f"before the last boot, it {grave[0].what}",
                evidence=[each.evidence for each in grave],
                fix="If that keeps happening, have the GPU replaced.",
                kind="earlier-boot",
            )
    raise NotApplicable


@nvidia_errors.also()
def amd_fails_to_start(gpu: Gpu, host: Host, policy: Policy) -> Iterator[Finding | Unchecked]:
    if gpu.bdf not in host.amd.unstarted:
        raise NotApplicable
    if host.clock.is_booting(policy.thresholds.boot_grace_seconds):
        yield Unchecked(gpu.ids, str(gpu), BOOTING)
    else:
        evidence, log = ["amdgpu is bound to it, and KFD has no node for it"], f"dmesg | {shell('grep', '-F', gpu.bdf)}"
        yield critical(
            gpu, _NO_START, evidence=evidence, fix=_POWER_CYCLE, commands=[log], steps=[REBOOT], kind="no-start"
        )


@nvidia_errors.also()
def amd_errors(gpu: Gpu, host: Host) -> Iterator[Finding | Unchecked]:
    blocks = host.amd.ras.get(gpu.bdf or "", Unknown("AMD RAS counts", "not in this kind of input"))
    if not gpu.is_amd or blocks.absent or not blocks.value:
        raise NotApplicable
    yield from (unchecked(gpu, block) for block in blocks.value if not block.known)
    if faulty := [block for block in blocks.value if any(block.assuming(()))]:
        is_consumed = any(block.value.uncorrectable for block in faulty)
        yield (critical if is_consumed else warning)(
            gpu,
            "had uncorrectable errors"
            if is_consumed
            else "has uncorrectable errors in memory that no program has read yet",
            evidence=faulty,
            fix="Drain the node and reboot it, which retires the bad pages. If errors return, have the GPU replaced.",
            commands=[shell("amd-smi", "bad-pages", "--gpu", gpu.bdf)],
            steps=[REBOOT],
            kind="uncorrectable",
        )


def _health_symptoms(health: Health) -> Iterator[_Symptom]:
    for kind, fact, what in (
        ("remap-failed", health.remap_failed, "failed to remap a faulty memory row"),
        ("unrepairable", health.unrepairable, "has memory that cannot be repaired"),
        ("sram", health.sram_worn_out, "has passed its limit of SRAM errors"),
    ):
        if fact.or_none():
            yield _Symptom(kind, "critical", what, _REPLACE, f"{fact.origin}: Yes")
    if health.uncorrectable.or_none():
        yield _Symptom("uncorrectable", "critical", "had uncorrectable memory errors", _RESET, health.uncorrectable)
    if health.is_lost:
        yield _Symptom(
            "lost",
            "critical",
            "is lost, according to its driver",
            _POWER_CYCLE,
            "nvidia-smi -q: GPU is lost",
            is_doubtful=True,
        )
    if health.needs_reset:
        yield _Symptom(
            "recovery", "critical", _NEEDS_RECOVERY, _RESET, "nvidia-smi -q: GPU requires reset", is_doubtful=True
        )
    if health.recovery_action.known and (asked := _recovery(health.recovery_action.value)):
        yield _Symptom("recovery", *asked, health.recovery_action)
    for fact in health.pending_repairs:
        if fact.or_none():
            yield _Symptom(
                "pending-repair", "warning", "has a memory repair that waits for a reset", _RESET, f"{fact.origin}: Yes"
            )


def _recovery(action: str) -> tuple[Severity, str, str] | None:
    """Return the severity, summary and fix for a recovery action that the driver requests."""
    if "reboot" in action.lower():
        return "critical", _NEEDS_RECOVERY, _POWER_CYCLE
    if "reset" in action.lower():
        return "critical", _NEEDS_RECOVERY, _RESET
    return None if action == "None" else ("info", "needs a recovery action, but no reset", _WATCH)


def _logged_symptoms(events: list[KernelEvent], has_started: bool) -> list[_Symptom]:
    latest: dict[object, _Symptom] = {}
    for event in events:
        # The driver's latest recovery request replaces its earlier ones.
        latest.pop(event.identity, None)
        if meaning := _classify(event, has_started):
            severity, what, remedy = meaning
            if event.kind == "xid":
                what += f" (Xid {event.code})"
            kind = f"xid-{event.code}" if event.kind == "xid" else event.kind
            latest[event.identity] = _Symptom(kind, severity, what, remedy, f"kernel log: {event}", True)
    return list(latest.values())


def is_grave(event: KernelEvent) -> bool:
    """Tell whether an event is a critical fault of an NVIDIA GPU."""
    meaning = _classify(event, has_started=False) if event.kind in _GPU_EVENTS else None
    return meaning is not None and meaning[0] == "critical"


def _classify(event: KernelEvent, has_started: bool) -> tuple[Severity, str, str] | None:
    if event.kind == "off-bus":
        return _XIDS[79]
    if event.kind == "no-start":
        return ("info", "once failed to start", _WATCH) if has_started else ("critical", _NO_START, _POWER_CYCLE)
    if event.code == _RECOVERY_XID:
        action = re.search(r" to 0x\w+ \(([\w ]+)\)$", event.detail)
        return _recovery(action[1]) if action else None
    if event.code not in _NVLINK5_XIDS:
        return _XIDS.get(event.code)
    if event.is_fatal:
        return "critical", "had a fatal NVLink error", _RESET
    return "info", "had an NVLink error that was not fatal", _WATCH


def _one_finding(gpu: Subject, symptoms: list[_Symptom]) -> Iterator[Finding]:
    """Yield one finding that is named after the most serious symptom, with all symptoms as evidence."""
    if not symptoms:
        return
    worst = max(symptoms, key=lambda each: (SEVERITIES.index(each.severity), _REMEDIES.index(each.remedy)))
    commands = {
        _RESET: [shell("nvidia-smi", "--gpu-reset", "-i", gpu.ids[0])],
        _WATCH: [],
    }.get(worst.remedy, ["nvidia-bug-report.sh"])
    if worst.remedy == _RESET and any(each.is_xid for each in symptoms):
        commands.append(shell("hostcheck", "ack", "gpu-errors", "--device", gpu.ids[0]))
    finding = {"critical": critical, "warning": warning, "info": info}[worst.severity](
        gpu,
        worst.what,
        evidence=[each.evidence for each in symptoms],
        fix=worst.remedy,
        commands=commands,
        steps=[REBOOT] if worst.remedy == _POWER_CYCLE else [],
        kind=worst.kind,
    )
    if all(each.is_doubtful for each in symptoms if each.severity == worst.severity):
        finding = finding._replace(confirm_after=0)
    # Each symptom that is an alarm keeps its id while a graver one names the finding.
    kinds = dict.fromkeys([worst.kind, *(symptom.kind for symptom in symptoms if symptom.severity != "info")])
    ids = tuple(finding._replace(rule=nvidia_errors.id, kind=kind).id for kind in kinds)
    yield finding._replace(merged_ids=ids) if len(ids) > 1 else finding
