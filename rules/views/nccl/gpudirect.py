"""Whether a communication library will let a NIC reach a GPU's memory directly."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, Unseen, derive, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.nccl_settings import parse_integer
from hostcheck.collectors.libraries import NCCL
from hostcheck.rules.inputs import view
from hostcheck.rules.views.nccl.nic_speeds import outrun
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups, SetupKey
from hostcheck.rules.views.nccl.transport import TransportChoice, TransportChoices
from hostcheck.rules.views.topology.devices import Devices, Gpu
from hostcheck.rules.views.topology.gpu_links import GpuLinks
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.placement import closest_path

LEVEL_SETTING = NCCL.variables.gpudirect_level
READ_SETTING = "NCCL_NET_GDR_READ"
_FIRST_AMPERE = 0x2080  # a PCI device id
DMABUF_KERNEL = (5, 12)
LEVELS = ("LOC", "PIX", "PXB", "PHB", "SYS")  # by their numbers
OTHER_LEVEL_NAMES = {"NVL": "LOC", "NVB": "LOC", "C2C": "LOC", "P2C": "PXB", "PXN": "PXB"}


class Reach(NamedTuple):
    """Whether one GPU is close enough to a NIC for GPUDirect."""

    gpu: Gpu
    path: str  # to the closest NIC that NCCL uses
    needs: str  # the level that allows that path
    is_allowed: bool


class GpuDirect(NamedTuple):
    """GPUDirect RDMA in one setup: the kernel's support, and each GPU's reach."""

    mechanism: Fact[str | None]  # "peermem", "DMA-BUF", or None
    level: str
    reaches: tuple[Fact[Reach], ...]
    crosses_c2c: bool = False  # On Grace, it also reaches the NICs of the GPU's own CPU.
    sends_off_because: str | None = None  # Receiving keeps GPUDirect then.

    def allows(self, path: str) -> bool:
        """Return whether a GPU gets GPUDirect with a NIC over a path of this class. Raises Unseen."""
        return self.mechanism.value is not None and _is_within(path, self.level, self.crosses_c2c)

    @property
    def for_every_gpu(self) -> bool | None:
        is_beyond = any(reach.known and not reach.value.is_allowed for reach in self.reaches)
        if self.mechanism.assuming("") is None or is_beyond or self.sends_off_because:
            return False
        return True if self.mechanism.known and self.reaches and all(reach.known for reach in self.reaches) else None


class GpuDirects(NamedTuple):
    """GPUDirect in every setup."""

    by_setup: Mapping[SetupKey, GpuDirect]

    def of(self, setup: NcclSetup) -> GpuDirect:
        return self.by_setup[setup.key]


@view
def gpudirects(
    host: Host, devices: Devices, paths: Paths, links: GpuLinks, setups: NcclSetups, choices: TransportChoices
) -> GpuDirects:
    return GpuDirects({each.key: _judge(each, choices.of(each), host, devices, paths, links) for each in setups.all})


def _judge(
    setup: NcclSetup, choice: TransportChoice, host: Host, devices: Devices, paths: Paths, links: GpuLinks
) -> GpuDirect:
    if choice.transport.or_none() == "socket":
        return GpuDirect(Known(None, choice.transport.origin), "LOC", ())
    if setup.gpus and all(gpu.lacks_gpudirect for gpu in setup.gpus):
        return GpuDirect(Known(None, "the GPUs' model"), "LOC", ())
    if not choice.transport.known:
        # The kernel's part is the same for every library that a pod or a plugin may bring.
        is_efa = any(nic.is_efa for nic in devices.nics)
        unknown = Unknown(choice.transport.origin, choice.transport.why)
        return GpuDirect(unknown if is_efa else mechanism_of(setup, host), "PXB", (unknown,))
    if choice.network == "Libfabric":
        return GpuDirect(Unknown("GPUDirect on EFA", "only the Libfabric plugin knows"), "PXB", ())
    level = level_of(setup.settings.text(setup.variables.gpudirect_level))
    crosses_c2c = devices.on_grace and level is None and _reaches_across_c2c(setup)
    slow = outrun(choice.nics, setup.gpus, paths)
    nics = [nic for nic in choice.nics if nic not in slow]

    def reach(gpu: Gpu) -> Reach:
        path = closest_path(paths, gpu, nics).value
        return Reach(gpu, path, level_for(path), _is_within(path, level or "PXB", crosses_c2c))

    reaches = tuple(Known(gpu, str(gpu)).map(reach) for gpu in setup.gpus)
    mechanism = mechanism_of(setup, host, choice.network == "IB" and _looks_only_at_old_place(setup))
    return GpuDirect(mechanism, level or "PXB", reaches, crosses_c2c, _why_sends_are_off(setup, links))


def level_for(path: str) -> str:
    """Return the level that allows a class of path. NCCL has one CPU for each NUMA node, so it knows no NODE."""
    return "PHB" if path == "NODE" else path


def _is_within(path: str, level: str, crosses_c2c: bool) -> bool:
    needs = level_for(path)
    return (crosses_c2c and needs == "PHB") or LEVELS.index(needs) <= LEVELS.index(level)


def _why_sends_are_off(setup: NcclSetup, links: GpuLinks) -> str | None:
    """Return why GPUDirect is off for sending. NCCL decides that separately, because the NIC must read GPU memory."""
    reads = parse_integer(setup.settings.known_text(READ_SETTING) or "", -1)
    if reads == 0:
        return setup.setting_line(READ_SETTING)
    models = [gpu.pci.device.or_none() if gpu.pci and not gpu.is_amd else None for gpu in setup.gpus]
    are_old = all(model and model < _FIRST_AMPERE for model in models)
    has_nvlink = links.unseen or any(each.active for each in links.counted)
    if reads < 0 and are_old and len(setup.gpus) > 1 and not has_nvlink:
        return "that is NCCL's default for GPUs before Ampere that have no NVLink"
    return None


def level_of(text: str | None) -> str | None:
    """Return the GPUDirect level that a value selects, or None if NCCL ignores the value."""
    if text and text[0].isdecimal():
        return LEVELS[min(parse_integer(text, 0), 4)]
    return text if text in LEVELS else OTHER_LEVEL_NAMES.get(text or "")


def kernel_version(host: Host) -> Fact[tuple[int, ...]]:
    return host.system.kernel.map(lambda release: tuple(map(int, re.findall(r"\d+", release)[:2])))


def _reaches_across_c2c(setup: NcclSetup) -> bool:
    version = setup.environment.version
    return version >= (2, 26) and bool(setup.settings.integer("NCCL_NET_GDR_C2C", version >= (2, 27, 3)))


def _looks_only_at_old_place(setup: NcclSetup) -> bool:
    return setup.environment.version < setup.environment.library.finds_any_peermem_since


def has_module_elsewhere(host: Host) -> bool:
    """Return whether a peer-memory module is loaded, but not where older releases of NCCL look for it."""
    memory = host.peer_memory
    return memory.has_module.value and not memory.is_at_old_place.value


def has_dmabuf(setup: NcclSetup, host: Host) -> bool:
    library, version = setup.environment.library, setup.environment.version
    if library.dmabuf_on and not any(gpu.is_amd for gpu in setup.gpus):
        setup.settings.text(library.dmabuf_on.name)  # This raises Unseen if the variable cannot be seen.
        if not setup.settings.switched(library.dmabuf_on):
            return False
    switch, varies_since = library.variables.dmabuf, library.dmabuf_default_varies_since
    may_be_default = varies_since is None or version >= varies_since
    is_on = setup.settings.integer(switch, may_be_default) and version >= library.dmabuf_since
    if not (is_on and host.peer_memory.allows_dmabuf.value and kernel_version(host).value >= DMABUF_KERNEL):
        return False
    if varies_since and setup.settings.text(switch) is None:
        raise Unseen(switch, f"its default differs between {library.name} releases")
    return True


def mechanism_of(setup: NcclSetup, host: Host, looks_only_at_old_place: bool = False) -> Fact[str | None]:
    """Return how the setup's library gives a NIC access to GPU memory: "peermem", "DMA-BUF", or None."""
    memory = host.peer_memory

    def decide() -> str | None:
        if memory.has_module.or_none() and not (looks_only_at_old_place and has_module_elsewhere(host)):
            return "peermem"
        if has_dmabuf(setup, host):
            return "DMA-BUF"
        require(memory.has_module)
        return None

    return derive((memory.has_module if memory.has_module.or_none() else memory.allows_dmabuf).origin, decide)
