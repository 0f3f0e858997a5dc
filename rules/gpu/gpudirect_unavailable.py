from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.collectors.libraries import dotted
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, info, unchecked, warning
from hostcheck.rules.steps import (
    load_module,
)
from hostcheck.rules.views.logs.logged import NEEDS_INFO, LoggedHost, LoggedJob, together
from hostcheck.rules.views.nccl.gpudirect import DMABUF_KERNEL, LEVEL_SETTING, LEVELS, GpuDirects, kernel_version
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import DISPLAY_CLASS
from hostcheck.rules.views.topology.paths import CLASSES
from hostcheck.rules.views.topology.roles import Roles


@rule(
    "gpudirect-unavailable",
    scope="config",
    commands=("run", "nccl"),
    explained_by=["gpu-nic-root-mismatch", "topology-hidden", "nccl-hca-selection", "rdma-port-down", "device-missing"],
)
def staged(
    setup: NcclSetup, choices: TransportChoices, directs: GpuDirects, host: Host, roles: Roles
) -> Iterator[Finding | Unchecked]:
    """NCCL will use RDMA, but copy every message through host memory.

    GPUDirect RDMA needs a peer-memory module or DMA-BUF, and a NIC within `NCCL_NET_GDR_LEVEL` of the GPU.
    Without it, large collectives lose much of their bandwidth. A missing `nvidia_peermem` is no fault with the
    open kernel module on Linux 5.12 or later, where DMA-BUF takes its place; files cannot prove that it works.
    GeForce and GB10 have none under any module, which is a note.
    In a log, it is a connection without `GDRDMA`; only a note if receiving has it and sending does not.
    """
    if choices.of(setup).transport.or_none() == "socket" or not setup.gpus or not roles.fabric:
        require(host.rdma)
        raise NotApplicable
    direct, level = directs.of(setup), setup.variables.gpudirect_level
    if direct.mechanism.assuming("") is None:
        if host.peer_memory.has_module.or_none() and not all(gpu.lacks_gpudirect for gpu in setup.gpus):
            raise NotApplicable  # this release overlooks the module, which known-bad-version reports
        yield setup.graded(_no_mechanism(setup, host))
        return
    if not direct.mechanism.known:
        yield unchecked(setup, direct.mechanism)
    yield from (unchecked(setup, reach) for reach in direct.reaches if not reach.known)
    if beyond := [reach.value for reach in direct.reaches if reach.known and not reach.value.is_allowed]:
        needs = max((reach.needs for reach in beyond), key=LEVELS.index)
        farthest = max((reach.path for reach in beyond), key=CLASSES.index)
        is_cut_off = direct.level == "LOC"
        finding = warning(
            Named(setup.label) if is_cut_off else Named(fold(str(reach.gpu) for reach in beyond)),
            "GPUDirect is switched off" if is_cut_off else f"the NIC is beyond GPUDirect's level, {direct.level}",
            evidence=[
                setup.setting_line(level),
                f"the closest NIC that {setup.environment.name} uses is {farthest} away",
            ],
            fix=f"Set {level}={needs} {setup.where(level)}, and measure whether it helps.",
            # Beyond PXB it may be slower, which takes someone to measure.
            steps=setup.set_steps(level, "PXB") if LEVELS.index(needs) <= LEVELS.index("PXB") else (),
            affects=[] if is_cut_off else [reach.gpu for reach in beyond],
            kind="switched-off" if is_cut_off else "level",
        )
        yield setup.graded(finding, level)


@staged.also("run")
def on_a_node(setups: NcclSetups, directs: GpuDirects, host: Host, roles: Roles) -> Iterator[Finding | Unchecked]:
    """The kernel's part is the same for every pod."""
    setup = setups.all[0]
    if setup.environment.no_prediction is None or host.system.vantage.is_confined_to_pod:
        raise NotApplicable
    if not setup.gpus or not roles.fabric or directs.of(setup).mechanism.assuming("") is not None:
        raise NotApplicable
    yield setup.graded(_no_mechanism(setup, host))


def _no_mechanism(setup: NcclSetup, host: Host) -> Finding:
    if all(gpu.lacks_gpudirect for gpu in setup.gpus):
        models = sorted({gpu.model or "GB10" for gpu in setup.gpus})
        what = "these GPUs have no GPUDirect RDMA, so messages go through host memory"
        return info(setup, what, evidence=models, fix="Nothing: no module or setting gives it to GeForce or GB10.")
    what = "GPUDirect RDMA has no kernel support, so messages go through host memory"
    why_no_dmabuf, remedy = _dmabuf_obstacle(setup, host)
    evidence = [f"no peer-memory module: {host.peer_memory.has_module.origin} is not there", why_no_dmabuf]
    if setup.gpus[0].is_amd:
        return warning(setup, what, evidence=evidence, fix=f"{remedy}, or install a driver stack with peer memory.")
    if all(gpu.pci and gpu.pci.class_id.or_none() == DISPLAY_CLASS for gpu in setup.gpus):
        return info(setup, what, evidence=evidence, fix="GeForce GPUs cannot do it. On others, load nvidia_peermem.")
    fix = f"{remedy}, or load the peer-memory module, which needs OFED or DOCA:"
    return warning(setup, what, evidence=evidence, fix=fix, commands=[load_module("nvidia_peermem")])


def _dmabuf_obstacle(setup: NcclSetup, host: Host) -> tuple[str, str]:
    """What keeps DMA-BUF from taking the module's place, and what would end that."""
    allows, switch = host.peer_memory.allows_dmabuf, setup.variables.dmabuf
    has_old_kernel = kernel_version(host).assuming(DMABUF_KERNEL) < DMABUF_KERNEL
    if allows.or_none() is False and setup.gpus[0].is_amd:
        why = f"{allows.origin}, where RCCL looks for DMA-BUF's options, is missing or lacks them"
        return why, f"Use a kernel built for DMA-BUF, with its config in /boot, and set {switch}=1"
    if allows.or_none() is False:
        remedy = "Use NVIDIA's open kernel module" + " on Linux 5.12 or later" * has_old_kernel
        return f"{allows.origin}: the proprietary kernel module, which has no DMA-BUF", remedy
    if has_old_kernel:
        return f"DMA-BUF needs Linux 5.12, and this is {host.system.kernel.value}", "Use Linux 5.12 or later"
    if not setup.settings.integer(switch, 1):
        return f"DMA-BUF is switched off: {setup.setting_line(switch)}", f"Set {switch}=1 {setup.where(switch)}"
    library = setup.environment.library
    needed = f"{library.name} {dotted(library.dmabuf_since)}"
    return f"DMA-BUF needs {needed}, and this is {setup.environment.path}", f"Use a later {library.name}"


@staged.also("nccl --log")
def logged(job: LoggedJob) -> Iterator[Finding | Unchecked]:
    hosts = [host for host in job.hosts if host.transport not in ("socket", "mixed") and host.spans_hosts is not False]
    if not hosts:
        raise NotApplicable
    groups: dict[tuple[bool, str], list[LoggedHost]] = {}
    for host in hosts:
        if host.gpudirect is None or (not host.gpudirect and not host.transport):
            why = "its network plugin is not one that hostcheck knows" if host.gpudirect is False else NEEDS_INFO
            yield Unchecked(together([host]).ids, host.name, why)
        elif not host.gpudirect:
            only_sends = bool(host.first("direct") and host.first("staged-send") and not host.first("staged"))
            groups.setdefault((only_sends, _logged_fix(host, only_sends)), []).append(host)
    for (only_sends, fix), members in groups.items():
        host = members[0]
        level = host.setting(LEVEL_SETTING)
        lines = [host.first("staged", "staged-send", "ring-gdr"), host.first("no-gdr-support", "distant")]
        which = "sends" if only_sends else "some RDMA connections" if host.first("direct") else "RDMA connections"
        yield (info if only_sends else warning)(
            together(members),
            f"{which} went through host memory, without GPUDirect",
            evidence=filter(None, [*lines, level and level[1]]),
            fix=f"{fix} To check, in the job's environment there:",
            commands=["hostcheck nccl"],
            kind="sends" if only_sends else "",
        )


def _logged_fix(host: LoggedHost, only_sends: bool) -> str:
    if only_sends:
        return "Set NCCL_NET_GDR_READ=1, and measure whether it helps."
    if host.first("no-gdr-support"):
        return "Load the GPU's peer-memory module, or use a driver and kernel with DMA-BUF."
    if host.first("distant", "direct") or host.setting(LEVEL_SETTING):
        return f"Let NCCL use the NIC next to each GPU, or raise {LEVEL_SETTING}."
    return f"Either the kernel has no peer-memory module or DMA-BUF, or the NIC is beyond {LEVEL_SETTING}."
