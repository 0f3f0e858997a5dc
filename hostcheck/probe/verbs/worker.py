"""The main loop of the process that uses pyverbs. Each public method of `Worker` answers one request of the agent."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pyverbs.pyverbs_error import PyverbsError

from hostcheck.probe.protocol import MARK, Marking
from hostcheck.probe.verbs.datagrams import Datagrams
from hostcheck.probe.verbs.port import Port
from hostcheck.probe.verbs.writes import Connections

_PR_SET_PDEATHSIG = 1
_QUIET_SECONDS = 1  # after which no more datagrams are on their way

Message = dict[str, Any]


class Worker:
    """The open ports of one host, by the name of their rail."""

    def __init__(self) -> None:
        self._ports: dict[str, Port] = {}
        self._datagrams: dict[str, Datagrams] = {}
        self._connections: Connections | None = None
        self._rail = ""  # the one with the connections

    def hello(self) -> Message:
        """Show that pyverbs has loaded."""
        return {}

    def open_port(self, rail: str, device: str, number: int, marking: Sequence[Any], token: str) -> Message:
        """Open a port, and say what the other hosts need to reach it."""
        try:
            port = self._ports[rail] = Port(device, number, Marking(*marking))
            self._datagrams[rail] = Datagrams(port, bytes.fromhex(token))
        except PyverbsError as error:
            return {"obstacle": f"pyverbs cannot open it ({error})"}
        return {"mtu": port.mtu, "address": self._datagrams[rail].address}

    def send_datagrams(self, repeats: int, paths: Sequence[Sequence[Any]]) -> Message:
        """Send along each path. The answer has the reason for each path that could not be tried."""
        failures = {}
        for rail, number, address, sizes in paths:
            if failure := self._datagrams[rail].send(number, address, repeats, sizes):
                failures[str(number)] = failure
        return failures

    def count_arrivals(self) -> Message:
        """Say what has arrived since the last count, by path."""
        paths: Message = {}
        self._take_arrivals(paths)
        time.sleep(_QUIET_SECONDS)
        while self._take_arrivals(paths):
            time.sleep(_QUIET_SECONDS)
        return paths

    def open_connections(self, rail: str, partners: int, queue_pairs: int, cpus: Sequence[int]) -> Message:
        """Prepare one rail for writes, with a buffer on its own NUMA node."""
        with contextlib.suppress(OSError):  # The node's CPUs are unknown, or are not ours.
            os.sched_setaffinity(0, cpus)
        self._rail, self._connections = rail, Connections(self._ports[rail], partners, queue_pairs)
        return {"offers": self._connections.offers}

    def connect(self, offers: list[Mapping[str, Any]], mtu: int) -> Message:
        """Connect to the partners."""
        assert self._connections
        self._connections.connect(offers, mtu)
        return {}

    def write(self, seconds: float, datagrams_to: Mapping[str, Any] | None) -> Message:
        """Write at full speed. Datagrams that are sent meanwhile show whether the switch marks the queue."""
        assert self._connections

        def send_datagrams() -> None:
            if datagrams_to:
                self._datagrams[self._rail].send(0, datagrams_to, repeats=1)

        try:
            return {"gbps": self._connections.write(seconds, send_datagrams)}
        except PyverbsError as error:
            return {"gbps": 0.0, "failure": str(error)}

    def close_connections(self) -> Message:
        """End the round."""
        assert self._connections
        self._connections.close()
        return {}

    def _take_arrivals(self, paths: Message) -> int:
        return sum(datagrams.arrivals(paths) for datagrams in self._datagrams.values())


def main() -> None:
    """Answer requests until stdin ends, or the agent dies."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    worker = Worker()
    for line in filter(str.strip, sys.stdin):
        request = json.loads(line)
        answer = getattr(worker, request.pop("do"))(**request)
        print(f"\n{MARK}{json.dumps(answer)}", flush=True)
