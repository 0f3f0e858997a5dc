"""Collects the pods that have ranks, with the NICs and GIDs in each pod's network namespace."""

import ipaddress
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import NOT_NEEDED, Fact, Unknown, Unseen, derive
from hostcheck.collectors.job.cgroups import Cgroup, read_cgroup
from hostcheck.collectors.job.nccl import namespace, pinned_gids
from hostcheck.collectors.job.processes import Processes, RankProcess
from hostcheck.collectors.machine.pci_sysfs import RDMA_CLASS
from hostcheck.collectors.nic.netdev import CLASS as NET_CLASS
from hostcheck.collectors.nic.rdma import read_gids, read_verbs_nodes
from hostcheck.collectors.nic.rdma_records import ETHERNET, Gid, PortKey
from hostcheck.collectors.sources.base import Budget, Source
from hostcheck.collectors.sources.routed import Routed

_PODS = Budget("pods", 0.3)


class Pod(NamedTuple):
    id: str  # pod:NAMESPACE/NAME, or pod:UID where its name is not known
    uid: str
    pid: int  # one of its ranks
    devices: Fact[Mapping[str, str]] = NOT_NEEDED  # the RDMA devices in its own network, with their verbs nodes
    moved: frozenset[str] = frozenset()  # the devices that were moved out of the host's namespace
    netdevs: Mapping[str, tuple[str, ...]] = {}  # by RDMA device, the card's own interfaces that are in there
    gids: Mapping[PortKey, Fact[Mapping[int, Gid]]] = {}  # its own, on the active RoCE ports that it may open

    @property
    def namespace(self) -> str:
        return self.id.removeprefix("pod:").rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.id.removeprefix("pod:").rpartition("/")[2]

    def __str__(self) -> str:
        return self.id.replace(":", " ", 1)


Pods = Mapping[str, Pod]  # by id


class SysfsOfPod(Routed):
    """A source that reads a pod's /sys in place of the host's."""

    def __init__(self, host: Source, pod: Pod) -> None:
        super().__init__(host)
        self._pod = pod

    def _route(self, path: str) -> tuple[Source, str]:
        return route_to_pod(self._host, self._pod, path)


def route_to_pod(host: Source, pod: Pod, path: str) -> tuple[Source, str]:
    return host.budgeted(_PODS, pod.id).in_sysfs_of(pod.pid), f"/proc/{pod.pid}/root{path}"


def read_pods(source: Source, processes: Processes) -> Pods:
    ranks: dict[str, list[RankProcess]] = {}
    for rank in processes.ranks:
        if rank.job_id and rank.job_id.startswith("pod:"):
            ranks.setdefault(rank.job_id, []).append(rank)
    return {name: _read_pod(source, name, members) for name, members in ranks.items()}


def _read_pod(source: Source, name: str, ranks: Sequence[RankProcess]) -> Pod:
    first = ranks[0]
    pod = Pod(name, read_cgroup(source, first.pid).assuming(Cgroup()).pod_uid or "", first.pid)
    if not first.environment.has_own_network or first.network == namespace(source, 1, "net"):
        return pod
    own = SysfsOfPod(source, pod)
    devices = derive(RDMA_CLASS, lambda: _read_devices(own, first))
    if not devices.known:
        return pod._replace(devices=Unknown(str(pod), "the NICs of a pod's network namespace cannot be read"))
    nodes = {node for rank in ranks for node in rank.environment.verbs_nodes.assuming(())}
    pinned = pinned_gids(rank.environment for rank in ranks)
    gids = {
        (device, number): _own_gids(own, folder, pinned, first)
        for device, node in devices.value.items()
        if node in nodes
        for number, folder in _active_roce_ports(own, device)
    }
    netdevs = {device: tuple(own.listing(f"{RDMA_CLASS}/{device}/device/net").assuming(())) for device in devices.value}
    moved = frozenset(devices.value).difference(source.listing(RDMA_CLASS).if_absent([]).assuming(devices.value))
    return pod._replace(devices=devices, moved=moved, netdevs=netdevs, gids=gids)


def _read_devices(own: Source, rank: RankProcess) -> Mapping[str, str]:
    # A pod that has the host's /sys mounted would show the host's NICs.
    interfaces = {each.name.partition(":")[0] for each in rank.environment.interfaces.assuming(())}
    if not interfaces <= set(own.listing(NET_CLASS).value):
        raise Unseen(NET_CLASS, "belongs to another namespace")
    nodes = read_verbs_nodes(own).value
    return {name: nodes.get(name, "") for name in own.listing(RDMA_CLASS).if_absent([]).value}


def _active_roce_ports(own: Source, device: str) -> Iterator[tuple[int, str]]:
    for number in own.listing(f"{RDMA_CLASS}/{device}/ports", str.isdecimal).assuming([]):
        folder = f"{RDMA_CLASS}/{device}/ports/{number}"
        layer, state = (own.attribute(f"{folder}/{name}").or_none() for name in ("link_layer", "state"))
        if (layer, state) == (ETHERNET, "4: ACTIVE"):
            yield int(number), folder


def _own_gids(own: Source, port: str, pinned: Collection[int], rank: RankProcess) -> Fact[Mapping[int, Gid]]:
    """Return the GIDs that belong to the pod.

    A stock kernel lists those of every namespace, and each pod may have an interface called net1.
    """
    interfaces = rank.environment.interfaces
    addresses = {text.partition("/")[0] for interface in interfaces.assuming(()) for text in interface.addresses}

    def is_own(gid: Gid) -> bool:
        if gid.is_routable and interfaces.known:
            return str(ipaddress.ip_address(gid.address[12:] if gid.is_ipv4 else gid.address)) in addresses
        return gid.netdev is None or own.exists(f"{NET_CLASS}/{gid.netdev}").value

    table = read_gids(own, port, pinned)
    return table.map(lambda found: {index: gid for index, gid in found.items() if is_own(gid)})
