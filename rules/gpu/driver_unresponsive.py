from collections.abc import Iterator

from hostcheck.collectors.gpu.records import ToolFailure
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Named, Unchecked, critical, warning
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.topology.devices import PASS_THROUGH_DRIVERS, Devices, unseen_devices

_LOG = "dmesg | grep -E 'NVRM|amdgpu' | tail -n 50"


@rule("gpu-driver-unresponsive", scope="node", explained_by=["device-missing", "gpu-errors"])
def tool_fails(devices: Devices, host: Host) -> Iterator[Finding | Unchecked]:
    """The GPU vendor's tool hangs or fails.

    Jobs use the same driver, so they will hang or fail too. The usual causes are a driver upgrade without a reboot, a
    GPU that has left the bus, and stuck GPU firmware. The timer and `serve` wait for two failures in a row. On NVIDIA
    without persistence mode, a hang may be a slow start, and is only a warning. A failing AMD tool counts only if KFD
    is missing.

    A tool that is missing, killed, waiting for another run or denied the GPUs is not flagged. nvidia-smi is not run
    without its driver, or on a confidential VM's idle GPUs.
    """
    failure = host.nvidia.failure.or_none() or host.amd.failure
    if failure and failure.finds_no_gpu and _may_be_confined(devices, host):
        yield Unchecked((), failure.command, "this job or container was given no GPU")
    elif failure:
        for finding in _report(failure, devices, host):
            yield finding._replace(confirm_after=0)
            if finding.severity != "critical":  # This keeps a node that was drained for a hang from being resumed.
                yield Unchecked((), failure.command, "without persistence mode, a hang may be only a slow start")
    elif not host.nvidia.failure.known:
        yield from unseen_devices(devices.all_gpus_seen)
        if all(gpu.pci and gpu.pci.driver.or_none() in PASS_THROUGH_DRIVERS for gpu in devices.gpus):
            raise NotApplicable
        if any(not gpu.is_amd for gpu in devices.gpus):
            yield Unchecked((), host.nvidia.failure.origin, host.nvidia.failure.why)
        elif not host.amd.view.gpus:
            yield Unchecked((), host.amd.peers.origin, host.amd.peers.why)


def _may_be_confined(devices: Devices, host: Host) -> bool:
    # A container runtime shows in /proc/driver/nvidia only the GPUs that it hands out.
    return "SLURM_JOB_ID" in host.own_process.variables.assuming({}) or (bool(devices.gpus) and not devices.vendor.gpus)


def _is_in_persistence_mode(host: Host) -> bool:
    """Tell whether nvidia-persistenced holds the GPUs. Its name is no proof: a container's process can take it."""
    holders = host.nvidia.persisted_by
    daemons = host.processes.daemons
    return any(daemon.pid in holders for daemon in daemons.value) if daemons.known else bool(holders)


def _report(failure: ToolFailure, devices: Devices, host: Host) -> Iterator[Finding]:
    tool = failure.command.split()[0]
    evidence = [f"{failure.command}: {failure.message or f'exit status {failure.status}'}"]
    if failure.lost:
        for bdf in failure.lost:
            yield critical(
                next((gpu for gpu in devices.gpus if gpu.bdf == bdf), Named(f"GPU {bdf}", (bdf,))),
                "the driver has lost this GPU",
                evidence=evidence,
                fix="Drain the node and power-cycle it. If the GPU is lost again, have it reseated or replaced.",
                commands=[_LOG],
                steps=[REBOOT],
                kind="lost",
            )
    elif failure.status is None:
        evidence = [f"{failure.command}: no answer before the timeout"]
        if tool != "nvidia-smi" or _is_in_persistence_mode(host):
            fix = "Look for the cause in the kernel log, then drain the node and reboot it."
            yield critical(
                HOST, f"{tool} hangs", evidence=evidence, fix=fix, commands=[_LOG], steps=[REBOOT], kind=f"{tool}-hangs"
            )
        else:
            fix = "Turn persistence mode on (nvidia-smi -pm 1). If the kernel log shows a fault, drain and reboot."
            yield warning(
                HOST,
                f"{tool} hangs, or is slow to start the GPUs",
                evidence=evidence,
                fix=fix,
                commands=[_LOG],
                kind=f"{tool}-hangs",
            )
    elif failure.has_version_mismatch:
        version = host.nvidia.view.driver_version
        yield critical(
            HOST,
            "the loaded NVIDIA driver and its libraries differ in version",
            evidence=[*evidence, version] if version.known else evidence,
            fix="The driver was upgraded while in use. Drain the node and reboot it.",
            steps=[REBOOT],
            kind="version-mismatch",
        )
    else:
        fix = "Look for the cause in the kernel log, then drain the node and reboot it."
        yield critical(
            HOST, f"{tool} fails", evidence=evidence, fix=fix, commands=[_LOG], steps=[REBOOT], kind=f"{tool}-fails"
        )
