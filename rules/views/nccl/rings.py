"""Which NICs NCCL's rings will use, as far as its graph search can be foreseen.

`make nccl` checks every statement here against the real NCCL. Where the search could go either way, a NIC "may" be
used.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import derive
from hostcheck.collectors.libraries import NCCL
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.nccl.gpudirect import GpuDirect, GpuDirects
from hostcheck.rules.views.nccl.nic_speeds import card_gbps, far_from_all, outrun
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import Gpu, Nic
from hostcheck.rules.views.topology.gpu_links import GpuLinks
from hostcheck.rules.views.topology.paths import Paths

_NO_RELAY = ("NCCL_PXN_DISABLE", "NCCL_P2P_DISABLE")
# With any of these, the search does not see the host's own topology, or makes fewer rings than it could.
_STEERING = (
    *("NCCL_TOPO_FILE", "NCCL_GRAPH_FILE", "NCCL_P2P_LEVEL", "NCCL_NETDEVS_POLICY"),
    *("NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_MAX_CTAS", "NCCL_NET_MERGE_LEVEL", "NCCL_NET_FORCE_MERGE"),
)


class Rings(NamedTuple):
    """The NICs that NCCL lists, sorted by what the rings of a job on all of a setup's GPUs do with them."""

    used: Sequence[Nic] = ()
    may_use: Sequence[Nic] = ()
    left_out: Sequence[Nic] = ()
    why: str = ""  # why not all are sure to be used; empty also where hostcheck has no model of the search
    gpudirect: bool | None = None  # on every connection of every ring; None if it may go either way


def rings_of(setup: NcclSetup, views: Views) -> Rings:
    """Predict the rings of one setup. They have no NICs unless NCCL will use RDMA."""
    choice, direct = views[TransportChoices].of(setup), views[GpuDirects].of(setup)
    unknown = Rings(may_use=choice.nics)
    if not choice.nics or not setup.gpus or choice.network == "Libfabric" or setup.environment.library is not NCCL:
        return unknown
    return derive("NCCL's rings", lambda: _predict(setup, choice.nics, direct, views)).assuming(unknown)


def _predict(setup: NcclSetup, nics: list[Nic], direct: GpuDirect, views: Views) -> Rings:
    gpus, paths, settings = setup.gpus, views[Paths], setup.settings
    if steering := [name for name in _STEERING if settings.text(name)]:
        return Rings(may_use=nics, why=f"{steering[0]} changes how NCCL searches for rings")
    has_relays = len(gpus) == 1 or (
        views[GpuLinks].joins(gpus) and not any(settings.integer(name, 0) for name in _NO_RELAY)
    )
    in_reach = {}
    for nic in nics:
        in_reach[nic.name] = [direct.allows(paths.between(gpu, nic).value) for gpu in gpus]
    far = far_from_all(nics, gpus, paths)
    is_near_direct = all(any(in_reach[nic.name]) for nic in nics if nic not in far)
    if len(nics) == 1:
        rings = Rings(used=nics)
    elif slow := outrun(nics, gpus, paths):
        fast = [nic for nic in nics if nic not in slow]
        rings = Rings(may_use=fast, left_out=slow, why="NCCL prefers a distant, fast NIC to a near, slow one")
    elif not has_relays:
        rings = Rings(may_use=nics, why="without NVLink between all GPUs, rings often need only some NICs")
    elif is_near_direct and (over_nvlink := rings_over_nvlink(nics, gpus, paths)):
        rings = over_nvlink
    else:
        rings = Rings(may_use=nics, why="the choice depends on the bandwidth that NCCL assumes for each path")

    candidates = (*rings.used, *rings.may_use)
    reaches = [is_in_reach for nic in candidates for is_in_reach in in_reach[nic.name]]
    if not any(reaches) or direct.sends_off_because:
        return rings._replace(gpudirect=False)
    is_relayed = has_relays and is_near_direct and not any(nic in far for nic in candidates)
    return rings._replace(gpudirect=True if all(reaches) or is_relayed else None)


def rings_over_nvlink(nics: Sequence[Nic], gpus: Sequence[Gpu], paths: Paths) -> Rings | None:
    """Predict the rings of GPUs that can send through each other's NICs. Return None if the NICs' speeds differ.

    NCCL makes one ring for each NIC on a GPU's switch. It then stops, and does not cross a CPU to reach more.
    """
    far, speeds = far_from_all(nics, gpus, paths), card_gbps(nics)
    near = [nic for nic in nics if nic not in far]
    near_speeds = {speeds[nic.card] for nic in near}
    if len(near_speeds) != 1 or max(speeds.values()) > max(near_speeds):
        return None
    beside = {}
    for nic in near:
        beside[nic.name] = tuple(gpu.number for gpu in gpus if not paths.distance(gpu, nic))
    nics_of_group = Counter(beside.values())
    is_uniform = (
        len({paths.between(gpu, nic).value for gpu in gpus for nic in near if not paths.distance(gpu, nic)}) == 1
    )
    used = [nic for nic in near if is_uniform and nics_of_group[beside[nic.name]] <= len(beside[nic.name])]
    why = (
        "NCCL does not route traffic through a CPU to gain one more ring"
        if far
        else "a GPU may not need all of the NICs on its switch"
    )
    return Rings(used, [nic for nic in near if nic not in used], far, why)
