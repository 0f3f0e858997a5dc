from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unknown
from hostcheck.collectors.gpu.tools.dmesg import Xid
from hostcheck.collectors.gpu.tools.nvidia_query import Health
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import card_of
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
from hostcheck.rules.history import History
from hostcheck.rules.views.topology.devices import Devices, Gpu
from hostcheck.rules.views.topology.gpu_health import health_of

_REPLACE = "Drain the node and have the GPU replaced."
_POWER_CYCLE = "Drain the node and power-cycle it. If the fault returns, have the GPU reseated or replaced."
_RESET = "Drain the node and reset the GPU, or reboot. If the fault returns, have the GPU replaced."
_WATCH = "Nothing to do unless it keeps happening."
_REMEDIES = (_WATCH, _RESET, _POWER_CYCLE, _REPLACE)

# From NVIDIA's Xid catalogue.
_XIDS: dict[int, tuple[Severity, str, str]] = {
    48: ("critical", "had a double-bit memory error", _RESET),
    64: ("critical", "failed to remap a faulty memory row", _REPLACE),
    74: ("critical", "had an NVLink error", _RESET),
    79: ("critical", "fell off the bus", _POWER_CYCLE),
    95: ("critical", "had an uncontained memory error", _RESET),
    140: ("critical", "had an unrecovered memory error", _RESET),
    62: ("critical", "had its micro-controller halt", _RESET),
    119: ("critical", "had its firmware time out", _RESET),
    120: ("critical", "had a firmware error", _RESET),
    143: ("critical", "failed to initialise", _POWER_CYCLE),
    63: ("info", "remapped a faulty memory row", _WATCH),
    92: ("info", "had frequent single-bit memory errors", _WATCH),
    94: ("info", "had a contained memory error, which ended one program", _WATCH),
}
_FIRMWARE_XIDS = (62, 119, 120, 143)
_NVLINK5_XIDS = range(144, 151)
_RECOVERED_AFTER = 3600  # seconds


class _Symptom(NamedTuple):
    severity: Severity
    what: str
    remedy: str
    evidence: object
    is_xid: bool = False


@rule("gpu-errors", scope="node", explained_by=["device-missing"])
def nvidia_errors(gpu: Gpu, host: Host, history: History) -> Iterator[Finding | Unchecked]:
    """A GPU reports a hardware fault: a grave Xid, uncorrectable memory errors, or memory beyond repair.

    Such a GPU crashes the jobs that land on it, or corrupts their results. On NVIDIA, the kernel log's Xids
    are judged by class, with the ECC counts since the driver was loaded, row remapping, and the recovery that
    the driver asks for. On AMD, the uncorrectable and deferred RAS counts are. An Xid stands until a reboot
    or `hostcheck ack`; one of the firmware lapses after an hour if the driver says that the GPU needs nothing.

    Not flagged: corrected errors, lifetime totals, Xids that programs cause (13, 31, 43), those that follow
    from another (45, 154), and any not in the table. Xids 63, 92, 94 and non-fatal NVLink ones are `info`.
    """
    if gpu.is_amd:
        raise NotApplicable
    health = health_of(gpu, host)
    facts: list[Fact[object]] = [host.xids, health]
    symptoms: list[_Symptom] = []
    if health.known:
        facts += [fact for fact in health.value.error_facts if not fact.absent]
        symptoms += _health_symptoms(health.value)
    yield from (unchecked(gpu, fact) for fact in facts if not fact.known)
    if gpu.bdf:
        has_recovered = health.known and health.value.recovery_action.or_none() == "None"
        symptoms += _xid_symptoms(card_of(gpu.bdf), host, history, has_recovered)
    yield from _one_finding(gpu, symptoms)


@nvidia_errors.also()
def xids_of_unlisted_gpus(devices: Devices, host: Host, history: History) -> Iterator[Finding | Unchecked]:
    """A GPU that has left the bus is in no list but the log."""
    listed = {card_of(gpu.bdf) for gpu in devices.gpus if gpu.bdf}
    if not (cards := {xid.card for xid in host.xids.assuming(())} - listed):
        raise NotApplicable
    for card in sorted(cards):
        symptoms = list(_xid_symptoms(card, host, history, has_recovered=False))
        yield from _one_finding(Named(f"GPU {card}.0", (f"{card}.0",)), symptoms)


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
            "had uncorrectable errors" if is_consumed else "holds uncorrectable errors that nothing has read yet",
            evidence=faulty,
            fix="Drain the node and reboot it, which retires the bad pages. If errors return, have the GPU replaced.",
            commands=[shell("amd-smi", "bad-pages", "--gpu", gpu.bdf)],
        )


def _health_symptoms(health: Health) -> Iterator[_Symptom]:
    for fact, what in (
        (health.remap_failed, "failed to remap a faulty memory row"),
        (health.unrepairable, "has memory that cannot be repaired"),
        (health.sram_worn_out, "has passed its limit of SRAM errors"),
    ):
        if fact.or_none():
            yield _Symptom("critical", what, _REPLACE, f"{fact.origin}: Yes")
    if health.uncorrectable.or_none():
        yield _Symptom("critical", "had uncorrectable memory errors", _RESET, health.uncorrectable)
    if (action := health.recovery_action.assuming("None")) != "None":
        remedy = _POWER_CYCLE if "reboot" in action.lower() else _RESET
        yield _Symptom("critical", "needs recovery, says its driver", remedy, health.recovery_action)
    for fact in health.pending_repairs:
        if fact.or_none():
            yield _Symptom("warning", "has a memory repair that waits for a reset", _RESET, f"{fact.origin}: Yes")


def _xid_symptoms(card: str, host: Host, history: History, has_recovered: bool) -> Iterator[_Symptom]:
    now, acknowledged = host.clock.uptime.or_none(), history.acknowledged_uptime
    latest: dict[object, _Symptom] = {}
    for xid in host.xids.assuming(()):
        is_acknowledged = acknowledged is not None and xid.uptime is not None and xid.uptime <= acknowledged
        is_old = now is not None and xid.uptime is not None and now - xid.uptime > _RECOVERED_AFTER
        has_lapsed = is_old and has_recovered and xid.code in _FIRMWARE_XIDS
        if xid.card == card and not is_acknowledged and not has_lapsed and (kind := _classify(xid)):
            severity, what, remedy = kind
            latest[xid.code, severity] = _Symptom(
                severity, f"{what} (Xid {xid.code})", remedy, f"kernel log: {xid}", True
            )
    yield from latest.values()


def _classify(xid: Xid) -> tuple[Severity, str, str] | None:
    if xid.code not in _NVLINK5_XIDS:
        return _XIDS.get(xid.code)
    if "Fatal" in xid.detail.split():
        return "critical", "had a fatal NVLink error", _RESET
    return "info", "had an NVLink error that was not fatal", _WATCH


def _one_finding(gpu: Subject, symptoms: list[_Symptom]) -> Iterator[Finding]:
    """The gravest symptom names the finding, and the rest are its evidence."""
    if not symptoms:
        return
    worst = max(symptoms, key=lambda each: (SEVERITIES.index(each.severity), _REMEDIES.index(each.remedy)))
    commands = {
        _RESET: [shell("nvidia-smi", "--gpu-reset", "-i", gpu.ids[0])],
        _WATCH: [],
    }.get(worst.remedy, ["nvidia-bug-report.sh"])
    if worst.remedy == _RESET and any(each.is_xid for each in symptoms):
        commands.append("hostcheck ack")
    yield {"critical": critical, "warning": warning, "info": info}[worst.severity](
        gpu, worst.what, evidence=[each.evidence for each in symptoms], fix=worst.remedy, commands=commands
    )
