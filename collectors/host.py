"""Collects every fact about a host, in sections that can be renewed one by one."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, cast

from hostcheck.collectors.fact import Unknown, bug_in
from hostcheck.collectors.gpu.amd import read_amd
from hostcheck.collectors.gpu.nvidia import read_nvidia
from hostcheck.collectors.gpu.peer_memory import read_peer_memory
from hostcheck.collectors.gpu.xids import read_xids
from hostcheck.collectors.installed import read_installed
from hostcheck.collectors.job.moved_nics import with_moved_nics
from hostcheck.collectors.job.nccl import Asked
from hostcheck.collectors.job.node import read_own_environment
from hostcheck.collectors.job.pods import Pods, read_pods
from hostcheck.collectors.job.process import read_own_process
from hostcheck.collectors.job.processes import read_processes
from hostcheck.collectors.job.rendezvous import read_waiters
from hostcheck.collectors.job.sockets import read_sockets
from hostcheck.collectors.job.work import read_work
from hostcheck.collectors.machine.numa import read_nodes
from hostcheck.collectors.machine.pci_sysfs import read_pci
from hostcheck.collectors.machine.system import Clock, read_system
from hostcheck.collectors.nic.congestion import read_congestion
from hostcheck.collectors.nic.counters import Readings, read_counters
from hostcheck.collectors.nic.links import read_links
from hostcheck.collectors.nic.lldp import read_neighbours
from hostcheck.collectors.nic.netdev import read_netdevs
from hostcheck.collectors.nic.qos import read_qos
from hostcheck.collectors.nic.routes import read_routes
from hostcheck.collectors.nic.verbs import read_active_mtus
from hostcheck.collectors.nics_of_jobs import read_firewall_for_jobs, read_rdma_for_jobs
from hostcheck.collectors.section import Section
from hostcheck.collectors.sources.base import Source


class Host:
    """All the facts about a host.

    Sections are read in this order. Their names are the values of a metric's label, so they must not change.

    Sections that rules compare have the same `max_age`, so that they are read together: a GPU's link with nvidia-smi's
    state, and GIDs with the jobs that pin them.
    """

    system = Section(read_system, max_age=300)
    pci = Section(read_pci, max_age=300)
    nvidia = Section(read_nvidia, max_age=300, is_slow=True)
    amd = Section(read_amd, max_age=300, is_slow=True)
    own_process = Section(read_own_process, max_age=60)
    processes = Section(read_processes, max_age=60)
    nccl = Section(read_own_environment, max_age=60)
    waiters = Section(read_waiters, max_age=60)
    pods = Section(read_pods, max_age=60)
    rdma = Section(read_rdma_for_jobs, max_age=60)
    active_mtus = Section(read_active_mtus, max_age=300, is_slow=True)
    netdevs = Section(read_netdevs, max_age=60)
    neighbours = Section(read_neighbours, max_age=300, is_slow=True)
    links = Section(read_links, max_age=300, is_slow=True)
    firewall = Section(read_firewall_for_jobs, max_age=300, is_slow=True)
    routes = Section(read_routes, max_age=60)
    numa = Section(read_nodes, max_age=300)
    xids = Section(read_xids, max_age=0)
    peer_memory = Section(read_peer_memory, max_age=300)
    installed = Section(read_installed, max_age=300)
    qos = Section(read_qos, max_age=60)
    congestion = Section(read_congestion, max_age=60)
    sockets = Section(read_sockets, max_age=0)
    work = Section(read_work, max_age=0)
    counters = Section(read_counters, max_age=0)

    def __init__(self, readings: Mapping[str, object], failures: Mapping[str, Unknown]) -> None:
        vars(self).update(readings)
        self.failures = failures  # by section, the internal error that kept it from being read

    @property
    def clock(self) -> Clock:
        return self.counters.clock

    @property
    def pcie_errors(self) -> Mapping[str, Readings]:
        """The PCIe error counters. They seldom change, so a view that reads only these is seldom computed again."""
        return self.counters.pcie

    @property
    def has_pci_sysfs(self) -> bool:
        """The PCI tree is the kernel's own, so what it does not list is not there."""
        return self.pci.known and not self.pci.is_from_text

    @property
    def has_rdma_sysfs(self) -> bool:
        """The list of RDMA devices is the kernel's own, so a device that it does not list is not there."""
        return self.rdma.known and not self.rdma.is_from_text


SECTIONS: Mapping[str, Section[Any]] = {name: each for name, each in vars(Host).items() if isinstance(each, Section)}


def collect(
    source: Source,
    *,
    pid: int | None = None,
    variables: Mapping[str, str] = {},
    is_job: bool = False,
    needs_gpu: bool = True,
    previous: Host | None = None,
    reuse: Collection[str] = (),
) -> Host:
    """Read a host. `variables` are added to the environment of `pid`, or else to our own.

    Without `needs_gpu`, a process that has a rank's number is a rank even if it has opened no GPU.
    The sections named in `reuse` are taken from `previous`, unless a section failed there.
    """
    readings: dict[str, object] = {}
    running: dict[str, Callable[[], object]] = {}
    failures: dict[str, Unknown] = {}
    given = {"asked": Asked(pid, variables, is_job), "needs_gpu": needs_gpu}

    def finished(name: str) -> object:
        if name in running:
            readings[name] = running.pop(name)()
        return readings[name]

    def guarded(name: str, arguments: Mapping[str, object]) -> object:
        try:
            is_of_nics = name == "rdma" or "rdma" in arguments
            seen = with_moved_nics(source, cast(Pods, readings["pods"])) if is_of_nics else source
            return SECTIONS[name].read(seen, **arguments)
        except Exception as error:
            failures[name] = bug_in(f"the {name} facts", error)
            return SECTIONS[name].unread(failures[name])

    for name, section in SECTIONS.items():
        if previous and name in reuse and not previous.failures:
            readings[name] = getattr(previous, name)
            continue
        arguments = {need: given[need] if need in given else finished(need) for need in section.needs}
        running[name] = source.start(partial(guarded, name, arguments))
        if not section.is_slow:
            finished(name)
    return Host({name: finished(name) for name in SECTIONS}, failures)
