from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.collectors.libraries import dotted, maps_any
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, info, unchecked, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.steps import (
    load_module,
)
from hostcheck.rules.views.nccl.gpudirect import (
    DMABUF_KERNEL,
    LEVELS,
    READ_SETTING,
    GpuDirect,
    GpuDirects,
    Reach,
    kernel_version,
    mechanism_of,
)
from hostcheck.rules.views.nccl.rings import rings_of
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import DISPLAY_CLASS
from hostcheck.rules.views.topology.gpu_links import GpuLinks
from hostcheck.rules.views.topology.paths import CLASSES
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.rules.views.transports.uses import LibraryUse

_ACROSS_THE_CPU = ("PHB", "SYS")


@rule(
    "gpudirect-unavailable",
    scope="config",
    commands=("run", "nccl"),
    explained_by=["gpu-nic-root-mismatch", "topology-hidden", "nccl-hca-selection", "rdma-port-down", "device-missing"],
)
def staged(
    setup: NcclSetup, choices: TransportChoices, directs: GpuDirects, host: Host, roles: Roles, views: Views
) -> Iterator[Finding | Unchecked]:
    """NCCL will use RDMA, but copy every message through host memory.

    Large collectives lose much of their bandwidth. GPUDirect RDMA needs a NIC within `NCCL_NET_GDR_LEVEL` of the GPU,
    and either a peer-memory module or DMA-BUF. With the open kernel module on Linux 5.12 or later, DMA-BUF replaces
    `nvidia_peermem`, but hostcheck cannot prove that it works. `NCCL_NET_GDR_READ=0` turns GPUDirect off for sends.

    GeForce, GB10 and desktop CPUs lack GPUDirect, which is a note; forcing it across an Intel desktop CPU is a warning.
    In a log, connections without `GDRDMA` are flagged, as a note if only sends lack it.
    UCX, Mooncake and NVSHMEM are checked against their own settings and modules.
    """
    if choices.of(setup).transport.or_none() == "socket" or not setup.gpus or not roles.fabric:
        require(host.rdma)
        raise NotApplicable
    direct = directs.of(setup)
    if direct.mechanism.assuming("") is None:
        if host.peer_memory.has_module.or_none() and not all(gpu.lacks_gpudirect for gpu in setup.gpus):
            raise NotApplicable  # this release overlooks the module, which known-bad-version reports
        yield setup.graded(_no_mechanism(setup, host))
        return
    if not direct.mechanism.known:
        yield unchecked(setup, direct.mechanism)
    yield from (unchecked(setup, reach) for reach in direct.reaches if not reach.known)
    if beyond := [reach.value for reach in direct.reaches if reach.known and not reach.value.is_allowed]:
        yield _out_of_reach(setup, direct, beyond, views)


def _out_of_reach(setup: NcclSetup, direct: GpuDirect, beyond: list[Reach], views: Views) -> Finding:
    level, gpus = setup.variables.gpudirect_level, [reach.gpu for reach in beyond]
    needs = max((reach.needs for reach in beyond), key=LEVELS.index)
    if (cpu := views[Host].system.desktop_cpu) and needs in _ACROSS_THE_CPU:
        what = "messages go through host memory, because a desktop CPU is between the GPU and the NIC"
        fix = (
            "Nothing to do on this machine. "
            "GPUDirect needs both cards under one PCIe switch, or a workstation or server CPU."
        )
        return setup.graded(info(setup, what, evidence=[cpu.name], fix=fix, kind="desktop-cpu"))
    farthest = max((reach.path for reach in beyond), key=CLASSES.index)
    evidence = [
        setup.setting_line(level),
        f"the closest NIC that {setup.environment.name} uses is at distance {farthest}",
    ]
    rings = rings_of(setup, views)
    lost = [nic for nic in rings.left_out if nic in views[Roles].fabric]
    if lost and rings.gpudirect:
        finding = warning(
            Named(fold(map(str, gpus))),
            f"no NIC is close enough for GPUDirect, so NCCL's rings leave out {fold(map(str, lost))}: a rail is lost",
            evidence=evidence[1:],
            fix=f"Move the NIC to the GPU's PCIe switch. Raising {level} does not bring the rail back. "
            "To find the slot:",
            commands=["hostcheck run"],
            affects=gpus,
            kind="level",
        )
        return setup.graded(finding, level)
    is_cut_off = direct.level == "LOC"
    finding = warning(
        Named(setup.label) if is_cut_off else Named(fold(map(str, gpus))),
        "GPUDirect is switched off"
        if is_cut_off
        else f"the NIC is farther away than GPUDirect's level ({direct.level}) allows, so messages go through host "
        "memory",
        evidence=evidence,
        fix=f"Set {level}={needs} {setup.where(level)}, and measure whether it helps.",
        # Beyond PXB, GPUDirect may be slower, so a person must measure it first.
        steps=setup.set_steps(level, "PXB") if LEVELS.index(needs) <= LEVELS.index("PXB") else (),
        affects=[] if is_cut_off else gpus,
        kind="switched-off" if is_cut_off else "level",
    )
    return setup.graded(finding, level)


@staged.also()
def for_sending(setup: NcclSetup, directs: GpuDirects, links: GpuLinks) -> Iterator[Finding | Unchecked]:
    direct = directs.of(setup)
    if not (direct.sends_off_because and direct.mechanism.or_none() and _allowed(direct)):
        raise NotApplicable
    # Where GPUs talk over PCIe, the NIC's reads compete with them, so switching those off can be right.
    has_own_links = any(each.active for each in links.counted)
    finding = (warning if has_own_links else info)(
        setup,
        "sends go through host memory, and only receiving uses GPUDirect",
        evidence=[direct.sends_off_because],
        fix=f"Set {READ_SETTING}=1 {setup.where(READ_SETTING)}, and measure whether it helps.",
        kind="sends",
    )
    yield setup.graded(finding)


@staged.also()
def across_a_desktop_cpu(setup: NcclSetup, directs: GpuDirects, host: Host) -> Iterator[Finding | Unchecked]:
    cpu, direct, level = host.system.desktop_cpu, directs.of(setup), setup.variables.gpudirect_level
    if not (cpu and cpu.is_intel and direct.mechanism.or_none()) or direct.sends_off_because:
        raise NotApplicable
    if crossing := [reach.gpu for reach in _allowed(direct) if reach.needs in _ACROSS_THE_CPU]:
        finding = warning(
            setup,
            f"{level} asks for GPUDirect across a desktop CPU, which does not pass a NIC's reads on to a GPU. "
            "Sends then end in completion errors",
            evidence=[setup.setting_line(level), cpu.name],
            fix=f"Remove {level} {setup.where(level)}.",
            steps=setup.set_steps(level),
            affects=crossing,
            kind="forced",
        )
        yield setup.graded(finding)


def _allowed(direct: GpuDirect) -> list[Reach]:
    return [reach.value for reach in direct.reaches if reach.known and reach.value.is_allowed]


@staged.also("run")
def on_a_node(setups: NcclSetups, directs: GpuDirects, host: Host, roles: Roles) -> Iterator[Finding | Unchecked]:
    """Check kernel support once on a Kubernetes node, because all of its pods share the kernel."""
    setup = setups.all[0]
    if setup.environment.no_prediction is None or host.system.vantage.is_confined_to_pod:
        raise NotApplicable
    if not setup.gpus or not roles.fabric or directs.of(setup).mechanism.assuming("") is not None:
        raise NotApplicable
    yield setup.graded(_no_mechanism(setup, host))


@staged.also()
def in_another_library(use: LibraryUse, host: Host, roles: Roles) -> Iterator[Finding | Unchecked]:
    setup, library = use.setup, use.library
    if not (setup.needs_network and use.choice.ports and setup.gpus and roles.fabric):
        raise NotApplicable
    if all(gpu.lacks_gpudirect for gpu in setup.gpus):
        raise NotApplicable  # The first check has a note for these GPUs.
    runtime = "rocm" if setup.gpus[0].is_amd else "cuda"
    module, what = library.gpu_modules.get(runtime), f"{library.title} cannot send from GPU memory"
    if module and not any(maps_any(rank.activity.libraries, module) for rank in use.ranks):
        evidence = [f"it has loaded {setup.environment.path}, but no {module.removeprefix('/')}.so"]
        fix = f"Install a build of {library.engine or library.name} with {runtime.upper()} support in the job's image."
        yield warning(
            use, f"{what}: it has no {runtime.upper()} module", evidence=evidence, fix=fix, scope="job", kind="module"
        )
    elif library.transports and use.choice.allowed and not use.choice.allowed.has_gpu_memory:
        name = library.transports.variable
        fix = f"Allow {runtime} in {name} {setup.where(name)}."
        evidence = [setup.setting_line(name)]
        yield warning(
            use, f"{what}: {name} allows no GPU transport", evidence=evidence, fix=fix, scope="job", topics=[name]
        )
    elif off := setup.settings.switched(*library.gpudirect_off):
        what, fix = f"GPUDirect is switched off for {library.title}", f"Remove {off.name} {setup.where(off.name)}."
        yield warning(use, what, evidence=[off], fix=fix, scope="job", topics=[off.name])
    elif mechanism_of(setup, host).value is None:
        finding = _no_mechanism(setup, host)
        what = f"GPUDirect RDMA has no kernel support that {library.title} uses, so it cannot register GPU memory"
        yield setup.graded(finding._replace(what=what, kind=library.key))


def _no_mechanism(setup: NcclSetup, host: Host) -> Finding:
    if all(gpu.lacks_gpudirect for gpu in setup.gpus):
        models = sorted({gpu.model or "GB10" for gpu in setup.gpus})
        what = "these GPUs have no GPUDirect RDMA, so messages go through host memory"
        return info(setup, what, evidence=models, fix="Nothing to do. GeForce and GB10 do not support it.")
    what = "GPUDirect RDMA has no kernel support, so messages go through host memory"
    why_no_dmabuf, remedy = _dmabuf_obstacle(setup, host)
    evidence = [f"no peer-memory module: {host.peer_memory.has_module.origin} does not exist", why_no_dmabuf]
    if setup.gpus[0].is_amd:
        return warning(setup, what, evidence=evidence, fix=f"{remedy}, or install a driver stack with peer memory.")
    if all(gpu.pci and gpu.pci.class_id.or_none() == DISPLAY_CLASS for gpu in setup.gpus):
        return info(
            setup, what, evidence=evidence, fix="GeForce GPUs do not support it. On other GPUs, load nvidia_peermem."
        )
    fix = f"{remedy}, or load the peer-memory module, which needs OFED or DOCA:"
    return warning(setup, what, evidence=evidence, fix=fix, commands=[load_module("nvidia_peermem")])


def _dmabuf_obstacle(setup: NcclSetup, host: Host) -> tuple[str, str]:
    """Return why DMA-BUF cannot replace the peer-memory module, and how to change that."""
    allows, switch = host.peer_memory.allows_dmabuf, setup.variables.dmabuf
    has_old_kernel = kernel_version(host).assuming(DMABUF_KERNEL) < DMABUF_KERNEL
    if allows.or_none() is False and setup.gpus[0].is_amd:
        why = f"{allows.origin}, where RCCL looks for DMA-BUF's options, is missing or lacks them"
        return why, f"Use a kernel built for DMA-BUF, with its config in /boot, and set {switch}=1"
    if allows.or_none() is False:
        remedy = "Use NVIDIA's open kernel module"
        if has_old_kernel:
            remedy += " on Linux 5.12 or later"
        return f"{allows.origin}: the proprietary kernel module, which has no DMA-BUF", remedy
    if has_old_kernel:
        return f"DMA-BUF needs Linux 5.12, and this is {host.system.kernel.value}", "Use Linux 5.12 or later"
    if opt_in := setup.environment.library.dmabuf_on:
        why = f"it uses nvidia_peermem, and not DMA-BUF: {setup.setting_line(opt_in.name)}"
        return why, f"Set {opt_in.name}=0 {setup.where(opt_in.name)}"
    if not setup.settings.integer(switch, 1):
        return f"DMA-BUF is switched off: {setup.setting_line(switch)}", f"Set {switch}=1 {setup.where(switch)}"
    library = setup.environment.library
    needed = f"{library.name} {dotted(library.dmabuf_since)}"
    return f"DMA-BUF needs {needed}, and this is {setup.environment.path}", f"Use a later {library.name}"
