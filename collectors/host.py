"""Every fact about a host, gathered in sections that can be renewed one by one."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from hostcheck.collectors.fact import Fact, Unknown, first_known
from hostcheck.collectors.gpu.amd import Amd, read_amd
from hostcheck.collectors.gpu.nvidia import Nvidia, read_nvidia
from hostcheck.collectors.gpu.peer_memory import PeerMemory, read_amd_peer_memory, read_nvidia_peer_memory
from hostcheck.collectors.gpu.xids import Xid, read_xids
from hostcheck.collectors.job.nccl import NcclEnvironment, read_environment
from hostcheck.collectors.job.process import Process, read_process
from hostcheck.collectors.job.processes import Processes, read_processes
from hostcheck.collectors.machine.numa import NumaNode, read_nodes
from hostcheck.collectors.machine.pci import AMD, NVIDIA, PciTree, read_sysfs_tree
from hostcheck.collectors.machine.system import Clock, System, read_clock, read_system
from hostcheck.collectors.nic import counters, rdma
from hostcheck.collectors.nic.congestion import Congestion, read_congestion
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.collectors.nic.lldp import read_neighbours
from hostcheck.collectors.nic.netdev import Netdev, Netdevs, physical_below, read_netdevs
from hostcheck.collectors.nic.qos import Qos, read_qos
from hostcheck.collectors.nic.rdma_records import ETHERNET, RdmaDevice, RdmaPort
from hostcheck.collectors.nic.tools.lldpctl import Neighbour
from hostcheck.collectors.nic.verbs import read_active_mtus
from hostcheck.collectors.sources.base import Source

T = TypeVar("T")
PortKey = tuple[str, int]  # RDMA device name and port number


class Counters(NamedTuple):
    clock: Clock  # read with the counters, since rates are taken against it
    ports: Mapping[PortKey, counters.Readings]
    netdevs: Mapping[str, counters.Readings]
    pcie: Mapping[str, counters.Readings]


class Host(NamedTuple):
    """Each field is a section."""

    system: System
    numa: Fact[Mapping[int, NumaNode]]
    pci: Fact[PciTree]
    nvidia: Nvidia
    amd: Amd
    xids: Fact[tuple[Xid, ...]]
    peer_memory: PeerMemory
    own_process: Process
    nccl: NcclEnvironment
    processes: Processes
    rdma: Fact[tuple[RdmaDevice, ...]]
    active_mtus: Mapping[PortKey, Fact[int]]
    netdevs: Netdevs
    qos: Mapping[str, Qos]  # by physical netdev
    congestion: Mapping[str, Congestion]  # likewise
    neighbours: Fact[Mapping[str, Neighbour]]
    counters: Counters

    @property
    def clock(self) -> Clock:
        return self.counters.clock


def collect(
    source: Source,
    *,
    pid: int | None = None,
    variables: Mapping[str, str] = {},
    previous: Host | None = None,
    reuse: Collection[str] = (),
) -> Host:
    """Read a host. `variables` are added to the environment of `pid`, or else to our own.

    The sections named in `reuse` are taken from `previous`.
    """

    def begin(section: str, read: Callable[[], T]) -> Callable[[], T]:
        return (lambda: getattr(previous, section)) if previous and section in reuse else source.start(read)

    def now(section: str, read: Callable[[], T]) -> T:
        return begin(section, read)()

    system = now("system", lambda: read_system(source))
    pci = now("pci", lambda: _read_pci(source))
    tree = pci.assuming({})
    vendors = {device.vendor.or_none() for device in tree.values() if device.is_gpu}
    # Tools are slow, so they run beside the rest.
    nvidia, amd = begin("nvidia", lambda: read_nvidia(source, tree)), begin("amd", lambda: read_amd(source, tree))
    is_amd = AMD in vendors and NVIDIA not in vendors
    own_process = now("own_process", lambda: read_process(source, None))
    nccl = now("nccl", lambda: read_environment(source, own_process, (), is_amd, {} if pid else variables))
    processes = now("processes", lambda: read_processes(source, is_amd, pid, variables))
    devices = now("rdma", lambda: rdma.read_rdma(source, _pinned_gids(nccl, processes)))
    known = devices.assuming(())
    active_mtus = begin("active_mtus", lambda: read_active_mtus(source, known))
    netdevs = now("netdevs", lambda: read_netdevs(source, known))
    physicals = list(_physical_ethernet_ports(known, netdevs))
    neighbours = begin("neighbours", lambda: read_neighbours(source) if physicals else _NOT_NEEDED)
    sections: dict[str, Any] = {
        "numa": lambda: read_nodes(source),
        "xids": lambda: read_xids(source) if NVIDIA in vendors or not source.live else _NOT_NEEDED,
        "peer_memory": lambda: _read_peer_memory(source, vendors, system),
        "qos": lambda: {
            physical.name: read_qos(source, physical.name, driver_of(device.driver))
            for device, _, physical in physicals
        },
        "congestion": lambda: {
            physical.name: read_congestion(source, device, port.number, physical.name, physical.bdf)
            for device, port, physical in physicals
        },
        "counters": lambda: _read_counters(source, known, [physical for _, _, physical in physicals], tree),
    }
    return Host(
        **{name: now(name, read) for name, read in sections.items()},
        system=system,
        pci=pci,
        own_process=own_process,
        nccl=nccl,
        processes=processes,
        rdma=devices,
        netdevs=netdevs,
        active_mtus=active_mtus(),
        neighbours=neighbours(),
        nvidia=nvidia(),
        amd=amd(),
    )


_NOT_NEEDED = Unknown("this host", "has no device that needs it")


def _read_pci(source: Source) -> Fact[PciTree]:
    def lspci(text: str) -> PciTree:
        from hostcheck.collectors.machine.tools.lspci import parse_lspci

        return parse_lspci(text)

    def xml(text: str) -> PciTree:
        from hostcheck.collectors.machine.tools.topology_xml import parse_topology_xml

        return parse_topology_xml(text)

    return first_known(
        read_sysfs_tree(source, rdma.pci_addresses(source)),
        lambda: source.stored_output("lspci", "-vvv").map(lspci),
        lambda: source.stored_output("lstopo", "--of", "xml").map(xml),
    )


def _read_peer_memory(source: Source, vendors: Collection[int | None], system: System) -> PeerMemory:
    if NVIDIA in vendors:
        return read_nvidia_peer_memory(source)
    return read_amd_peer_memory(source, system.kernel) if AMD in vendors else PeerMemory()


def _pinned_gids(own: NcclEnvironment, processes: Processes) -> set[int]:
    settings = [environment.settings for environment in (own, *(rank.environment for rank in processes.ranks))]
    return {each.value.integer("NCCL_IB_GID_INDEX", -1) for each in settings if each.known}


def _physical_ethernet_ports(
    devices: tuple[RdmaDevice, ...], netdevs: Netdevs
) -> Iterator[tuple[RdmaDevice, RdmaPort, Netdev]]:
    for device, port in _ports_in_use(devices):
        if port.link_layer.or_none() == ETHERNET and port.netdev:
            physicals = physical_below(netdevs, port.netdev)
            yield from ((device, port, physical) for physical in physicals if not physical.is_representor)


def _ports_in_use(devices: tuple[RdmaDevice, ...]) -> Iterator[tuple[RdmaDevice, RdmaPort]]:
    return (
        (each, port)
        for each in devices
        for port in each.ports
        if not each.is_internal and port.state.or_none() != "DOWN"
    )


def _read_counters(source: Source, devices: tuple[RdmaDevice, ...], physicals: list[Netdev], tree: PciTree) -> Counters:
    nics = {nic.bdf for nic in devices}
    ends = [device for device in tree.values() if device.is_gpu or device.bdf in nics]
    links = dict.fromkeys(bdf for device in ends for bdf in (*device.bridges, device.bdf) if bdf in tree)
    return Counters(
        clock=read_clock(source),
        ports={
            (device.name, port.number): counters.read_port_counters(source, device.name, port.number)
            for device, port in _ports_in_use(devices)
        },
        netdevs={physical.name: counters.read_netdev_counters(source, physical.name) for physical in physicals},
        pcie={bdf: counters.read_aer_counters(source, bdf) for bdf in links},
    )
