"""How to drive each rail as a job would: its GID, traffic class, GPU and CPUs."""

from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.probe.perftest import Perftest
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.lossless import RocePorts
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from hostcheck.rules.views.nccl.gpudirect import GpuDirects
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.topology.data_direct import takes_data_direct
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.placement import Placement

MOST_SECONDS, MOST_QUEUE_PAIRS = 120, 64
_MESSAGE_BYTES = 1 << 16


class Load(NamedTuple):
    """What both ends must agree on."""

    seconds: int
    queue_pairs: int
    uses_gpu: bool


class Plan(NamedTuple):
    rail: Rail
    obstacle: str = ""  # why it cannot be probed
    start: tuple[str, ...] = ()
    cpus: tuple[int, ...] = ()
    gpu: str = ""
    gpu_options: tuple[str, ...] = ()
    why_no_gpu: str = ""

    def argv(self, load: Load) -> list[str]:
        sizes = map(str, ("-s", _MESSAGE_BYTES, "-q", load.queue_pairs, "-D", load.seconds))
        return [*self.start, *sizes, "-F", "--report_gbits", *(self.gpu_options if load.uses_gpu else ())]


def plans_for(views: Views, perftest: Perftest, names: Sequence[str]) -> list[Plan]:
    """For the rails named, or for all."""
    rails = views[Rails].all
    if not rails:
        raise InputError("this host has no fabric NIC to probe. If it should, name them under [nics] in the config")
    for name in names:
        if not any(name in (str(rail), *rail.ids) for rail in rails):
            raise InputError(f"{name} is not a fabric NIC here; those are {', '.join(map(str, rails))}")
    return [_plan(rail, views, perftest) for rail in rails if not names or {str(rail), *rail.ids} & set(names)]


def _plan(rail: Rail, views: Views, perftest: Perftest) -> Plan:
    try:
        if rail.port.state.value != "ACTIVE":
            return Plan(rail, "its port is not active")
        if rail.device.is_iwarp or driver_of(rail.device.driver).has_hidden_queue_pairs:
            return Plan(rail, "only InfiniBand and RoCE can be probed")
        start = (perftest.path, "-d", rail.device.name, "-i", str(rail.port.number), *_marking(rail, views))
    except Unseen as unseen:
        return Plan(rail, unseen.why)
    node = (
        views[Host].numa.assuming({}).get(number) if (number := views[Paths].numa_node(rail.nic)) is not None else None
    )
    return _with_gpu(Plan(rail, start=start, cpus=node.cpus.assuming(()) if node else ()), views, perftest)


def _marking(rail: Rail, views: Views) -> list[str]:
    setup = views[NcclSetups].all[0]
    options = ["-S", str(level)] if (level := setup.settings.integer("NCCL_IB_SL", 0) & 15) else []
    if rail.port.link_layer.value != ETHERNET:
        return options  # a GID would add a routing header, which a job does not send within a subnet
    index = choose_gid(rail.port.gids.value, ETHERNET, setup.settings, setup.environment.version)
    if index not in rail.port.gids.value:
        raise Unseen(str(rail), f"GID {index}, which a job would use, is empty")
    asked = setup.settings.integer("NCCL_IB_TC", 0) & 0xFF
    classes = (
        port.flows[0].traffic_class.assuming(asked) for port in views[RocePorts].all if str(port.rail) == str(rail)
    )
    return [*options, "-x", str(index), f"--tclass={next(classes, asked)}"]


def _with_gpu(plan: Plan, views: Views, perftest: Perftest) -> Plan:
    direct, name = views[GpuDirects].of(views[NcclSetups].all[0]), plan.rail.nic.name
    near = [placed for placed in views[Placement].gpus if any(nic.name == name for nic in placed.near)]
    if not near:
        return plan._replace(why_no_gpu="no GPU is next to the NIC" if views[Placement].gpus else "")
    allowed = {reach.value.gpu.number for reach in direct.reaches if reach.known and reach.value.is_allowed}
    near.sort(key=lambda placed: not placed.nic or placed.nic.name != name)
    gpu = next((placed.gpu for placed in near if placed.gpu.number in allowed), None)
    if gpu is None or direct.mechanism.assuming("") is None:
        return plan._replace(why_no_gpu="a job would not have GPUDirect")
    if gpu.is_amd:
        runtime, option = "rocm", "--use_rocm"
        value = str(gpu.details.runtime_numbers[0] if gpu.details and gpu.details.runtime_numbers else gpu.number)
    else:
        runtime, option, value = "cuda", "--use_cuda_bus_id", gpu.bdf or ""
    extra = [f"--use_{runtime}_dmabuf"] if direct.mechanism.or_none() == "DMA-BUF" else []
    if takes_data_direct(plan.rail.nic, gpu, views[Host].pci.assuming({})):
        extra = ["--use_cuda_dmabuf", "--use_data_direct"]
    if missing := [each for each in (option, *extra) if each not in perftest.options]:
        return plan._replace(why_no_gpu=f"this perftest was built without {missing[0]}")
    return plan._replace(gpu=str(gpu), gpu_options=(f"{option}={value}", *extra))
