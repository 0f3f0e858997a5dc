"""The conditions under which a known bad release does harm, and how a host or a log shows each."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hostcheck.collectors.fact import Cause, Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.launch import SIZES, first_number
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.nccl.gpudirect import LEVEL_SETTING, GpuDirects, has_dmabuf, has_module_elsewhere, level_of
from hostcheck.rules.views.nccl.software import SoftwareVersions
from hostcheck.rules.views.nccl.transport import TransportChoice, TransportChoices
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of
from hostcheck.rules.views.topology.gpu_links import GpuLinks
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles

if TYPE_CHECKING:  # `hostcheck run` does not load the code that reads logs.
    from hostcheck.rules.views.logs.logged import LoggedHost

BLACKWELL_NAME = r"\b(?:G?B[1-3]00A?|GB10|Blackwell|RTX 50\d0)\b"
_BLACKWELL_IDS = range(0x2900, 0x3400)
_HOPPER_IDS, _FIRST_ADA_ID = range(0x2300, 0x2400), 0x2600
_LARGE_JOB = 80


class OnHost(NamedTuple):
    """One stack on its host."""

    stack: SoftwareVersions
    views: Views

    @property
    def host(self) -> Host:
        return self.views[Host]

    @property
    def choice(self) -> TransportChoice | None:
        """The job's transport choice, or None if the job stays on this host."""
        setup = self.stack.setup
        return self.views[TransportChoices].of(setup) if setup.needs_network else None

    @property
    def fabric(self) -> Sequence[Nic]:
        """The NICs that the job is meant to use, whether or not it can."""
        if not self.stack.setup.needs_network:
            return ()
        if not (nics := self.views[Roles].fabric):
            require(self.views[Devices].all_nics_seen)
        return nics

    @property
    def nics(self) -> Sequence[Nic]:
        """The NICs that the job will use. If a plugin chooses them, these are the fabric NICs."""
        return self.choice.nics if self.choice and self.choice.transport.known else self.fabric

    @property
    def gpus(self) -> Sequence[Gpu]:
        return self.stack.setup.gpus or self.views[Devices].gpus


class ReleaseCondition(NamedTuple):
    """`on_host` raises Unseen, and `in_log` gives None, where that cannot be told."""

    phrase: str
    on_host: Callable[[OnHost], bool]
    in_log: Callable[["LoggedHost"], bool | None] = lambda _: None


def _has_link_layer(place: OnHost, layer: str) -> bool:
    return any(port.link_layer.value == layer for nic in place.nics if nic.is_cabled for port in nic.ports)


def _logs_rdma(host: "LoggedHost") -> bool | None:
    if host.spans_hosts is False:
        return False
    return None if host.transport is None else host.transport != "socket"


def _logs_ports(host: "LoggedHost", kind: str) -> bool | None:
    if not _logs_rdma(host):
        return _logs_rdma(host)
    ports = " ".join(host.values("devices")).split()
    return any(port.endswith(kind) for port in ports) if ports or "efa" not in host.values("provider") else False


def _logs_efa(host: "LoggedHost") -> bool | None:
    if providers := host.values("provider"):
        return "efa" in providers and host.spans_hosts is not False
    return False if host.devices else None


def _sharing(place: OnHost) -> list[tuple[int, int, str]]:
    """For each group of GPUs that have the same closest NICs: how many GPUs, how many NICs, and how close."""
    placement = place.views[Placement]
    require(*(placed.path for placed in placement.gpus))
    return [(len(gpus), len(nics), gpus[0].path.value) for nics, gpus in placement.groups().items()]


def _nvidia_ids(place: OnHost) -> list[int]:
    return [pci_of(gpu).value.device.value for gpu in place.gpus if not gpu.is_amd]


def _is_blackwell(place: OnHost) -> bool:
    if any(re.search(BLACKWELL_NAME, gpu.model or "") for gpu in place.gpus):
        return True
    if all(gpu.model and not gpu.pci for gpu in place.gpus):
        return False
    return any(number in _BLACKWELL_IDS for number in _nvidia_ids(place))


def _has_older_gpus_with_a_nic_each(place: OnHost) -> bool:
    numbers = _nvidia_ids(place)
    are_older = all(number < _FIRST_ADA_ID and number not in _HOPPER_IDS for number in numbers)
    return are_older and bool(numbers) and 1 < len(place.views[Devices].gpus) == len(place.nics)


def _has_peer_memory_elsewhere(place: OnHost) -> bool:
    if not place.choice or all(gpu.lacks_gpudirect for gpu in place.gpus):
        return False
    if (
        place.choice.network != "IB"
        or not has_module_elsewhere(place.host)
        or has_dmabuf(place.stack.setup, place.host)
    ):
        return False
    require(place.choice.transport)  # a plugin looks for the module itself
    return True


def _lacks_gpudirect(place: OnHost) -> bool:
    return bool(place.nics) and place.views[GpuDirects].of(place.stack.setup).for_every_gpu is False


def _has_gpudirect_switched_off(place: OnHost) -> bool:
    settings = place.stack.setup.settings
    is_off = level_of(settings.text(LEVEL_SETTING)) == "LOC" or not settings.integer("NCCL_NET_GDR_C2C", 1)
    return is_off and bool(place.nics)


def _logs_gpudirect_switched_off(host: "LoggedHost") -> bool:
    level, c2c = host.setting(LEVEL_SETTING), host.setting("NCCL_NET_GDR_C2C")
    return bool((level and level_of(level[0]) == "LOC") or (c2c and c2c[0] == "0"))


def _is_large(place: OnHost) -> bool:
    variables = place.stack.setup.process.variables.assuming({})
    return (first_number(variables, [world for world, _ in SIZES]) or 0) > _LARGE_JOB


def _is_confined(place: OnHost) -> bool:
    setup = place.stack.setup
    is_our_own = setup.is_job and not setup.process.pid and place.host.system.in_container
    return (setup.environment.in_container or is_our_own) and not setup.process.has_sys_nice


def _needs_new_libefa(place: OnHost) -> bool:
    needs = place.stack.setup.environment.versions.needs_new_libefa
    return needs.cause is not Cause.NOT_CAPTURED and needs.if_absent(False).value


def _is_unlike_driver(place: OnHost) -> bool:
    manager, driver = (place.stack.releases.get(each) for each in ("fabric-manager", "nvidia-driver"))
    return bool(manager and driver and manager[0].numbers != driver[0].numbers)


def _has_vendor_bnxt_driver(place: OnHost) -> bool:
    """Tell whether Broadcom's own driver is loaded. If libibverbs was queried, `nccl-tcp-fallback` decides."""
    host, stack = place.host, place.stack
    abis = [host.installed.bnxt_abis[nic.name] for nic in place.fabric if nic.name in host.installed.bnxt_abis]
    if not any(abi.if_absent(1).value > 1 for abi in abis if abi.cause is not Cause.NOT_CAPTURED):
        return False
    ranks = [*stack.job.ranks] if stack.job else []
    if not stack.setup.environment.in_container:  # Any rank outside a container has tried the host's provider.
        ranks += [rank for job in place.views[Jobs].all for rank in job.ranks if not rank.environment.in_container]
    if any(rank.activity.holds_verbs_device for rank in ranks):
        return False
    if not stack.setup.environment.in_container:
        return not host.active_mtus.is_listed.known
    if stack.job and stack.job.has_connected.or_none():
        return True
    raise Unseen(str(stack.setup), "Broadcom's provider may be mounted over rdma-core's")


def _lacks_gpu_links(place: OnHost) -> bool:
    links = place.views[GpuLinks]
    if len(place.views[Devices].gpus) < 2 or any(gpu.active for gpu in links.counted):
        return False
    require(*(why for _, why in links.unseen))
    return True


def _uses_two_ports_of_a_card(place: OnHost) -> bool:
    cards = [nic.card for nic in place.nics for port in nic.ports if port.state.value == "ACTIVE"]
    return len(set(cards)) < len(cards)


CONDITIONS = {
    "several-hosts": ReleaseCondition(
        "a job on several hosts", lambda place: place.stack.setup.needs_network, lambda host: host.spans_hosts
    ),
    "over-80-ranks": ReleaseCondition("over 80 ranks", _is_large, lambda host: max(host.ranks, default=0) > _LARGE_JOB),
    "mixed-hosts": ReleaseCondition(
        "hosts with different CPUs or GPUs", lambda _: False, lambda _: False
    ),  # `compare` sees it
    "rdma": ReleaseCondition("RDMA", lambda place: bool(place.nics), _logs_rdma),
    "roce": ReleaseCondition(
        "RoCE", lambda place: _has_link_layer(place, "Ethernet"), lambda host: _logs_ports(host, "/RoCE")
    ),
    "infiniband": ReleaseCondition(
        "InfiniBand", lambda place: _has_link_layer(place, "InfiniBand"), lambda host: _logs_ports(host, "/IB")
    ),
    "efa": ReleaseCondition("EFA", lambda place: any(nic.is_efa for nic in place.fabric), _logs_efa),
    "blackwell": ReleaseCondition("Blackwell GPUs", _is_blackwell),
    "grace": ReleaseCondition("Grace CPUs", lambda place: place.views[Devices].on_grace),
    "multi-node-nvlink": ReleaseCondition(
        "multi-node NVLink",
        lambda place: place.views[Devices].on_grace and _is_blackwell(place),
        lambda host: host.first("nvlink-domain") is not None,
    ),
    "older-gpus-with-a-nic-each": ReleaseCondition(
        "Ampere or older GPUs with a NIC each",
        _has_older_gpus_with_a_nic_each,
        lambda host: bool(host.first("no-path")),
    ),
    "one-gpu-and-nic-per-switch": ReleaseCondition(
        "a PCIe switch with one GPU and one NIC",
        lambda place: any(group in ((1, 1, "PIX"), (1, 1, "PXB")) for group in _sharing(place)),
    ),
    "several-nics-per-gpu": ReleaseCondition(
        "several NICs that are equally near several GPUs",
        lambda place: any(gpus > 1 and nics > 1 for gpus, nics, _ in _sharing(place)),
    ),
    "nic-without-numa-node": ReleaseCondition(
        "a NIC with no NUMA node", lambda place: any(pci_of(nic).value.numa_node.value < 0 for nic in place.nics)
    ),
    "own-network": ReleaseCondition(
        "a network namespace of its own", lambda place: place.stack.setup.environment.has_own_network
    ),
    "container-without-sys-nice": ReleaseCondition("a container without SYS_NICE", _is_confined),
    "no-gpudirect": ReleaseCondition("no GPUDirect", _lacks_gpudirect, lambda host: host.gpudirect is False),
    "gpudirect-switched-off": ReleaseCondition(
        "GPUDirect switched off", _has_gpudirect_switched_off, _logs_gpudirect_switched_off
    ),
    "peer-memory-elsewhere": ReleaseCondition(
        "neither /sys/kernel/mm/memory_peers nor DMA-BUF",
        _has_peer_memory_elsewhere,
        lambda host: None if host.gpudirect is False else False,
    ),
    "no-gpu-links": ReleaseCondition("several GPUs without NVLink or xGMI", _lacks_gpu_links),
    "two-port-cards": ReleaseCondition("two ports of one card in use", _uses_two_ports_of_a_card),
    "spcx-plugin": ReleaseCondition(
        "the SPCX plugin",
        lambda place: "spcx" in (place.stack.plugin or "").lower(),
        lambda host: "SPCX" in host.networks,
    ),
    "kexec-handover": ReleaseCondition(
        "more CmaFree than CmaTotal", lambda place: place.host.installed.has_handover_memory.if_absent(False).value
    ),
    "libfabric-needs-efa-1.4": ReleaseCondition("a Libfabric that needs libefa's EFA_1.4", _needs_new_libefa),
    "fabric-manager-unlike-driver": ReleaseCondition("a driver of another release", _is_unlike_driver),
    "stock-bnxt-provider": ReleaseCondition(
        "rdma-core's bnxt_re provider", lambda place: place.stack.setup.environment.versions.has_stock_bnxt
    ),
    "vendor-bnxt-driver": ReleaseCondition("a kernel driver with a verbs ABI above 1", _has_vendor_bnxt_driver),
}
