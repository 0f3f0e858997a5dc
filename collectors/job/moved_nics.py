"""Presents NICs that were moved into pods as if they were still the host's, so that rules judge them too."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from hostcheck.collectors.fact import Fact, Unknown
from hostcheck.collectors.job.pods import Pod, Pods, route_to_pod
from hostcheck.collectors.machine.pci_sysfs import RDMA_CLASS
from hostcheck.collectors.nic.netdev import CLASS as NET_CLASS
from hostcheck.collectors.nic.rdma import VERBS_CLASS
from hostcheck.collectors.sources.base import Filter, Output, Source
from hostcheck.collectors.sources.namespaces import in_network_of
from hostcheck.collectors.sources.query import Query
from hostcheck.collectors.sources.routed import Routed

_ENTRY = re.compile(r"/sys/class/\w+/[^/]+")
# What a device shows only in the namespace of its interface, though the device itself has stayed.
_WITH_INTERFACE = re.compile(r"/(device/net|ports/\d+/(gids|gid_attrs))(/.*)?")
_IN_A_POD = "its interface is in a pod's network namespace"


def with_moved_nics(source: Source, pods: Pods) -> Source:
    has_moved = any(pod.moved or any(pod.netdevs.values()) for pod in pods.values())
    return _WithMovedNics(source, pods) if has_moved else source


class _WithMovedNics(Routed):
    def __init__(self, host: Source, pods: Pods) -> None:
        super().__init__(host)
        self._moved: dict[str, Pod] = {}  # by entry in /sys/class
        self._with_interface: dict[str, Pod] = {}
        self._netdevs: dict[str, Pod] = {}
        names = Counter(name for pod in pods.values() for found in pod.netdevs.values() for name in set(found))

        def is_unique(netdev: str) -> bool:
            return names[netdev] == 1 and not host.exists(f"{NET_CLASS}/{netdev}").assuming(True)

        for pod in pods.values():
            for device, node in pod.devices.assuming({}).items():
                if device in pod.moved:
                    self._moved |= {f"{RDMA_CLASS}/{device}": pod, **({f"{VERBS_CLASS}/{node}": pod} if node else {})}
                # Interfaces are identified by name, so one whose name is not unique is left out.
                own = pod.netdevs.get(device, ())
                if own and all(map(is_unique, own)):
                    self._with_interface[f"{RDMA_CLASS}/{device}"] = pod
                    self._netdevs |= dict.fromkeys(own, pod)
        self._moved |= {f"{NET_CLASS}/{name}": pod for name, pod in self._netdevs.items()}

    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        names = super().listing(path, keep)
        entries = (entry.rpartition("/") for entry in self._moved)
        if moved := [name for folder, _, name in entries if folder == path]:
            return names.if_absent([]).map(lambda found: sorted({*found, *filter(keep, moved)}))
        return names

    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        if self.live and not self._netdevs.keys().isdisjoint(argv):
            return Unknown(" ".join(argv), _IN_A_POD)
        return super().command(*argv, keep=keep)

    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        if pod := next((self._netdevs[name] for name in arguments if name in self._netdevs), None):
            ask, pid = query.ask, str(pod.pid)
            query = query._replace(ask=lambda *given: in_network_of(pid, lambda: ask(*given)))
        return super().query(query, *arguments)

    def _route(self, path: str) -> tuple[Source, str]:
        if not (entry := _ENTRY.match(path)):
            return self._host, path
        rest = path[entry.end() :]
        pod = self._moved.get(entry[0])
        if _WITH_INTERFACE.fullmatch(rest):
            pod = self._with_interface.get(entry[0], None if "/net" in rest else pod)
        return route_to_pod(self._host, pod, path) if pod else (self._host, path)
