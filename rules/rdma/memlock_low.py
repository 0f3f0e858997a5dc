from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.daemons import KUBELETS
from hostcheck.collectors.job.process import Process
from hostcheck.collectors.job.processes import LAUNCHERS
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, info, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import (
    RELOAD_UNITS,
    Step,
    by_hand,
    restart_service,
    write_file,
)
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles

_UNLIMITED = "[Service]\nLimitMEMLOCK=infinity\n"
_UNITS = {"dockerd": "docker", "pbs_mom": "pbs"}


@rule("rdma-memlock-low", scope="config", commands=("run", "nccl"))
def in_job(setup: NcclSetup, devices: Devices, roles: Roles, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A job, or the daemon that starts jobs, cannot lock enough memory for RDMA.

    NCCL then fails to register its buffers. `CAP_IPC_LOCK` lifts the limit, but jobs do not inherit it from a daemon.
    hostcheck's own limit counts only in `hostcheck nccl`. On Kubernetes, each pod is checked, and the runtime's limit
    is a note.
    """
    if setup.is_job:
        require(devices.all_nics_seen)
    if not setup.is_job or not roles.fabric:
        raise NotApplicable
    process = setup.process
    if process.memlock.value < policy.thresholds.memlock_bytes and not process.may_lock_memory.value:
        finding = warning(
            setup,
            f"only {_size(process)} of memory may be locked, too little for RDMA",
            evidence=[f"{process.memlock.origin}: max locked memory {_size(process)}, and no CAP_IPC_LOCK"],
            fix="Add IPC_LOCK to the container's securityContext.capabilities.add. That works only for root. "
            "For another user, set LimitMEMLOCK=infinity for the node's container runtime."
            if setup.is_in_pod
            else "Lift the limit where the job starts: `--ulimit memlock=-1` for a container, LimitMEMLOCK=infinity "
            "for a service, or memlock in /etc/security/limits.conf for a login.",
        )
        yield setup.graded(finding)


@in_job.also("run")
def in_launcher(host: Host, devices: Devices, roles: Roles, policy: Policy) -> Iterator[Finding | Unchecked]:
    devices.require_gpus()
    require(devices.all_nics_seen)
    if host.system.vantage.is_confined_to_pod and not host.processes.is_node.or_none():
        raise Unseen("this pod", "the node's daemons cannot be seen from a pod")
    launchers = [daemon for daemon in host.processes.daemons.value if daemon.name in LAUNCHERS]
    if not roles.fabric or not launchers:
        raise NotApplicable
    for launcher in launchers:
        if launcher.memlock.value < policy.thresholds.memlock_bytes:
            # Beside Slurm, a container runtime is there for services. Pods ask for IPC_LOCK, and are judged themselves.
            starts_jobs = launcher.name == "slurmd" or not host.processes.runs("slurmd", *KUBELETS).value
            unit = _UNITS.get(launcher.name, launcher.name)
            yield (warning if starts_jobs else info)(
                Named(launcher.name, (f"pid:{launcher.pid}",)),
                f"limits its jobs to {_size(launcher)} of locked memory, too little for RDMA",
                evidence=[f"{launcher.memlock.origin}: max locked memory {_size(launcher)}"],
                fix="Set LimitMEMLOCK=infinity under [Service], and restart it:",
                commands=[f"systemctl edit {unit}", f"systemctl restart {unit}"],
                steps=_lifting_steps(unit),
            )


def _lifting_steps(unit: str) -> list[Step]:
    drop_in = write_file(f"/etc/systemd/system/{unit}.service.d/hostcheck-memlock.conf", _UNLIMITED)
    # Jobs survive a restart of slurmd, but may not survive a restart of the other launchers.
    restart = restart_service(unit, is_enabled=True)
    later = by_hand(f"When its containers or jobs can be stopped, run: systemctl restart {unit}")
    return [drop_in, RELOAD_UNITS, restart if unit == "slurmd" else later]


def _size(process: Process) -> str:
    size = process.memlock.value
    return f"{size / (1 << 20):g} MiB" if size >= 1 << 20 else f"{size / 1024:g} KiB"
