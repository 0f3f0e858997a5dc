"""The checks of `gpu-errors` for faults in a pasted kernel log that have no Xid."""

from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.tools.dmesg import EventKind, KernelEvent
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Named, Subject, Unchecked, critical, info, warning
from hostcheck.rules.gpu.errors import is_grave, nvidia_errors
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.kernel_events import KernelEvents

# The gravest kind comes first.
_AMD_FAULTS: dict[EventKind, str] = {
    "uncorrectable": "had uncorrectable errors",
    "reset-failed": "could not be reset by its driver",
}
_REBOOT = "Drain the node and reboot it. If the fault returns, have the GPU replaced."


@nvidia_errors.also()
def amd_faults(devices: Devices, host: Host, events: KernelEvents) -> Iterator[Finding | Unchecked]:
    faulty, reset = events.of(*_AMD_FAULTS), events.of("reset")
    if not faulty and not reset:
        raise NotApplicable
    for bdf, logged in faulty.items():
        logged_kinds = {event.kind for event in logged}
        kind = next(kind for kind in _AMD_FAULTS if kind in logged_kinds)
        if kind != "uncorrectable" or not _counts_errors(host, bdf):
            gpu, evidence = _gpu_at(bdf, devices), _quoted(logged)
            yield critical(gpu, _AMD_FAULTS[kind], evidence=evidence, fix=_REBOOT, steps=[REBOOT], kind=kind)
    # After one GPU's fault, the driver resets all the GPUs that xGMI links to it.
    for bdf, logged in () if faulty else reset.items():
        yield warning(
            _gpu_at(bdf, devices),
            "was reset by its driver, which ends the jobs on it",
            evidence=_quoted(logged),
            fix="A program that hangs the GPU can cause a reset. "
            "If it happens with other programs, have the GPU tested.",
            kind="reset",
        )


@nvidia_errors.also()
def amd_faults_of_earlier_boots(devices: Devices, events: KernelEvents) -> Iterator[Finding | Unchecked]:
    for bdf, logged in KernelEvents(events.of_earlier_boots, ()).of(*_AMD_FAULTS).items():
        yield info(
            _gpu_at(bdf, devices),
            f"before the last boot, it {_AMD_FAULTS[logged[0].kind]}",
            evidence=_quoted(logged),
            fix="If that keeps happening, have the GPU replaced.",
            kind="earlier-boot",
        )
    raise NotApplicable


@nvidia_errors.also()
def reset_required(host: Host, events: KernelEvents) -> Iterator[Finding | Unchecked]:
    """Report NV_ERR_RESET_REQUIRED, which has no PCI address, unless another finding names the GPU."""
    logged = events.of("needs-reset").get("", [])
    if not logged or any(map(is_grave, events.all)):
        raise NotApplicable
    for health in host.nvidia.health.assuming({}).values():
        if health.needs_reset or health.recovery_action.assuming("None") != "None":
            raise NotApplicable
    yield critical(
        Named("an NVIDIA GPU"),
        "needs a reset, and CUDA programs on it fail until then",
        evidence=_quoted(logged[-1:]),
        fix="Drain the node and reboot it. The log gives no address: `nvidia-smi -q` shows which GPU it is.",
        steps=[REBOOT],
        kind="needs-reset",
    )


def _gpu_at(bdf: str, devices: Devices) -> Subject:
    return next((gpu for gpu in devices.gpus if gpu.bdf == bdf), Named(f"GPU {bdf}", (bdf,)))


def _counts_errors(host: Host, bdf: str) -> bool:
    """Tell whether the RAS counts already raise this GPU's alarm."""
    blocks = host.amd.ras[bdf].assuming(()) if bdf in host.amd.ras else ()
    return any(block.known and block.value.uncorrectable for block in blocks)


def _quoted(logged: list[KernelEvent]) -> list[str]:
    return [f"kernel log: {event}" for event in logged[-3:]]
