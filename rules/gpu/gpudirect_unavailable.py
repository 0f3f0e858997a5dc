from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Verdict, info, unchecked, warning
from hostcheck.rules.views.contexts import Context
from hostcheck.rules.views.devices import DISPLAY_CLASS
from hostcheck.rules.views.gpudirect import LEVEL_SETTING, LEVELS, GpuDirects
from hostcheck.rules.views.roles import Roles
from hostcheck.rules.views.transport import Choices


@rule(
    "gpudirect-unavailable",
    scope="config",
    commands=("run", "nccl"),
    explained_by=["gpu-nic-root-mismatch", "topology-hidden", "nccl-hca-selection", "rdma-port-down"],
)
def staged(context: Context, choices: Choices, directs: GpuDirects, host: Host, roles: Roles) -> Iterator[Verdict]:
    """NCCL will use RDMA, but copy every message through host memory.

    GPUDirect RDMA needs a peer-memory module or DMA-BUF, and a NIC within `NCCL_NET_GDR_LEVEL` of the GPU.
    Without it, large collectives lose much of their bandwidth. A missing `nvidia_peermem` is no fault with the
    open kernel module on Linux 5.12 or later, where DMA-BUF takes its place; files cannot prove that it works.
    """
    if choices.of(context).transport.value != "rdma" or not context.gpus or not roles.fabric:
        raise NotApplicable
    direct = directs.of(context)
    if direct.mechanism.get("") is None:
        yield context.graded(_no_mechanism(context, host))
        return
    if not direct.mechanism.known:
        yield unchecked(context, direct.mechanism)
    yield from (unchecked(context, reach) for reach in direct.reaches if not reach.known)
    if beyond := [reach.value for reach in direct.reaches if reach.known and not reach.value.is_allowed]:
        needs = max((reach.needs for reach in beyond), key=LEVELS.index)
        is_cut_off = direct.level == "LOC"
        finding = warning(
            Named(context.label) if is_cut_off else Named(fold(str(reach.gpu) for reach in beyond)),
            "GPUDirect is switched off" if is_cut_off else f"the NIC is beyond GPUDirect's level, {direct.level}",
            evidence=[
                context.setting_line(LEVEL_SETTING),
                f"the closest NIC that {context.environment.name} uses is {max(reach.path for reach in beyond)} away",
            ],
            fix=f"Set {LEVEL_SETTING}={needs} {context.where(LEVEL_SETTING)}, and measure whether it helps.",
            affects=[] if is_cut_off else [reach.gpu for reach in beyond],
        )
        yield context.graded(finding, LEVEL_SETTING)


def _no_mechanism(context: Context, host: Host) -> Finding:
    memory, what = host.peer_memory, "GPUDirect RDMA has no kernel support, so messages go through host memory"
    dmabuf = (
        f"DMA-BUF needs Linux 5.12 and NCCL_DMABUF_ENABLE: {host.system.kernel.get()}, "
        + context.setting_line("NCCL_DMABUF_ENABLE")
        if memory.allows_dmabuf.get()
        else f"{memory.allows_dmabuf.origin}: not built for DMA-BUF"
    )
    evidence = [f"no peer-memory module: {memory.has_module.origin} is not there", dmabuf]
    if context.gpus[0].is_amd:
        fix = "Install a driver stack with peer memory, or use a kernel built for DMA-BUF and set NCCL_DMABUF_ENABLE=1."
        return warning(context, what, evidence=evidence, fix=fix)
    if all(gpu.pci and gpu.pci.class_id.get() == DISPLAY_CLASS for gpu in context.gpus):
        return info(context, what, evidence=evidence, fix="GeForce GPUs cannot do it. On others, load nvidia_peermem.")
    fix = "Use NVIDIA's open kernel module, or load the peer-memory module, which needs OFED or DOCA:"
    return warning(context, what, evidence=evidence, fix=fix, commands=["modprobe nvidia_peermem"])
