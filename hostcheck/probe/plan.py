"""How to drive each rail as a job would: its GID, traffic class, GPU and CPUs."""

from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.collectors.nic.rdma_records import ETHERNET, ROCE_V2
from hostcheck.probe.perftest import Perftest
from hostcheck.probe.protocol import Marking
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


def chosen_rails(views: Views, names: Sequence[str]) -> list[Rail]:
    """Return the rails that `--nic` names, or all of them."""
    rails = views[Rails].all
    if not rails:
        raise InputError("this host has no fabric NIC to probe. If it has some, name them under [nics] in the config")
    for name in names:
        if not any(name in (str(rail), *rail.ids) for rail in rails):
            raise InputError(f"{name} is not a fabric NIC here. The fabric NICs are {', '.join(map(str, rails))}")
    return [rail for rail in rails if not names or {str(rail), *rail.ids} & set(names)]


def marking_of(rail: Rail, views: Views) -> Marking:
    """Return how a job would use the rail. Raises Unseen if the rail cannot be probed."""
    if rail.port.state.value != "ACTIVE":
        raise Unseen(str(rail), "its port is not active")
    if rail.device.is_iwarp or driver_of(rail.device.driver).has_hidden_queue_pairs:
        raise Unseen(str(rail), "only InfiniBand and RoCE can be probed")
    setup = views[NcclSetups].all[0]
    level = setup.settings.integer("NCCL_IB_SL", 0) & 15
    if rail.port.link_layer.value != ETHERNET:
        return Marking(level)
    index = choose_gid(rail.port.gids.value, ETHERNET, setup.settings, setup.environment.version)
    if index not in rail.port.gids.value:
        raise Unseen(str(rail), f"GID {index}, which a job would use, is empty")
    gid, traffic_class = rail.port.gids.value[index], setup.settings.integer("NCCL_IB_TC", 0) & 0xFF
    if port := next((port for port in views[RocePorts].all if str(port.rail) == str(rail)), None):
        traffic_class = port.flows[0].traffic_class.assuming(traffic_class)
    return Marking(level, index, gid.address.hex(":", 2), gid.type == ROCE_V2, traffic_class)


def cpus_near(rail: Rail, views: Views) -> tuple[int, ...]:
    """Return the CPUs of the rail's NUMA node, or none if they are not known."""
    number = views[Paths].numa_node(rail.nic)
    node = None if number is None else views[Host].numa.assuming({}).get(number)
    return node.cpus.assuming(()) if node else ()


def plans_for(views: Views, perftest: Perftest, names: Sequence[str]) -> list[Plan]:
    """Return how perftest is run on each of the chosen rails."""
    return [_plan(rail, views, perftest) for rail in chosen_rails(views, names)]


def _plan(rail: Rail, views: Views, perftest: Perftest) -> Plan:
    try:
        marking = marking_of(rail, views)
    except Unseen as unseen:
        return Plan(rail, unseen.why)
    start = [perftest.path, "-d", rail.device.name, "-i", str(rail.port.number)]
    if marking.service_level:
        start += ["-S", str(marking.service_level)]
    if marking.gid_index is not None:
        start += ["-x", str(marking.gid_index), f"--tclass={marking.traffic_class}"]
    return _with_gpu(Plan(rail, start=tuple(start), cpus=cpus_near(rail, views)), views, perftest)


def _with_gpu(plan: Plan, views: Views, perftest: Perftest) -> Plan:
    direct, name = views[GpuDirects].of(views[NcclSetups].all[0]), plan.rail.nic.name
    near = [placed for placed in views[Placement].gpus if placed.is_near(name)]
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
