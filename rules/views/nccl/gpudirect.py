"""Whether a communication library will let a NIC reach a GPU's memory directly."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, Unseen, derive, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.nccl_settings import parse_integer
from hostcheck.collectors.libraries import NCCL
from hostcheck.rules.inputs import view
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups, SetupKey
from hostcheck.rules.views.nccl.transport import TransportChoice, TransportChoices
from hostcheck.rules.views.topology.devices import Devices, Gpu
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.placement import closest_path

LEVEL_SETTING = NCCL.variables.gpudirect_level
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

    @property
    def for_every_gpu(self) -> bool | None:
        if self.mechanism.assuming("") is None or any(
            reach.known and not reach.value.is_allowed for reach in self.reaches
        ):
            return False
        return True if self.mechanism.known and self.reaches and all(reach.known for reach in self.reaches) else None


class GpuDirects(NamedTuple):
    """GPUDirect in every setup."""

    by_setup: Mapping[SetupKey, GpuDirect]

    def of(self, setup: NcclSetup) -> GpuDirect:
        return self.by_setup[setup.key]


@view
def gpudirects(host: Host, devices: Devices, paths: Paths, setups: NcclSetups, choices: TransportChoices) -> GpuDirects:
    return GpuDirects({each.key: _judge(each, choices.of(each), host, devices, paths) for each in setups.all})


def _judge(setup: NcclSetup, choice: TransportChoice, host: Host, devices: Devices, paths: Paths) -> GpuDirect:
    if choice.transport.or_none() == "socket":
        return GpuDirect(Known(None, choice.transport.origin), "LOC", ())
    if setup.gpus and all(gpu.lacks_gpudirect for gpu in setup.gpus):
        return GpuDirect(Known(None, "the GPUs' model"), "LOC", ())
    if not choice.transport.known:
        # The kernel's part is the same for every library that a pod or a plugin may bring.
        is_efa = any(nic.is_efa for nic in devices.nics)
        unknown = Unknown(choice.transport.origin, choice.transport.why)
        return GpuDirect(unknown if is_efa else _mechanism(setup, host, False), "PXB", (unknown,))
    if choice.network == "Libfabric":
        return GpuDirect(Unknown("GPUDirect on EFA", "only the Libfabric plugin knows"), "PXB", ())
    level = level_of(setup.settings.text(setup.variables.gpudirect_level))

    def reach(gpu: Gpu) -> Reach:
        path = closest_path(paths, gpu, choice.nics).value
        # NCCL has one CPU per NUMA node, so it knows no NODE.
        needs = "PHB" if path == "NODE" else path
        by_c2c = devices.on_grace and level is None and needs == "PHB" and _reaches_across_c2c(setup)
        return Reach(gpu, path, needs, by_c2c or LEVELS.index(needs) <= LEVELS.index(level or "PXB"))

    reaches = tuple(Known(gpu, str(gpu)).map(reach) for gpu in setup.gpus)
    return GpuDirect(
        _mechanism(setup, host, choice.network == "IB" and _looks_only_at_old_place(setup)), level or "PXB", reaches
    )


def level_of(text: str | None) -> str | None:
    """None where NCCL ignores the value."""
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
    switch, varies_since = library.variables.dmabuf, library.dmabuf_default_varies_since
    may_be_default = varies_since is None or version >= varies_since
    is_on = setup.settings.integer(switch, may_be_default) and version >= library.dmabuf_since
    if not (is_on and host.peer_memory.allows_dmabuf.value and kernel_version(host).value >= DMABUF_KERNEL):
        return False
    if varies_since and setup.settings.text(switch) is None:
        raise Unseen(switch, f"its default differs between {library.name} releases")
    return True


def _mechanism(setup: NcclSetup, host: Host, looks_only_at_old_place: bool) -> Fact[str | None]:
    memory = host.peer_memory

    def decide() -> str | None:
        if memory.has_module.or_none() and not (looks_only_at_old_place and has_module_elsewhere(host)):
            return "peermem"
        if has_dmabuf(setup, host):
            return "DMA-BUF"
        require(memory.has_module)
        return None

    return derive((memory.has_module if memory.has_module.or_none() else memory.allows_dmabuf).origin, decide)
