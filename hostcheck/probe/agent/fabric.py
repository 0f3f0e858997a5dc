"""The agent's part in the fabric's experiments. It knows the host, and a child process sends the packets."""

import contextlib
import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import hostcheck
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import SECTIONS, Host, collect
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.collectors.nic.queries.verbs import SYSTEM_PYTHONS
from hostcheck.collectors.sources.base import Source
from hostcheck.probe.agents import Agents, Message
from hostcheck.probe.measure import Deadline
from hostcheck.probe.plan import cpus_near, marking_of
from hostcheck.rules.history import MIN_BASELINE_AGE, History
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.baseline import sample_of
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.measured import PCIE_PAYLOAD_SHARE
from hostcheck.rules.views.fabric.probed import INCAST_SIGNALS
from hostcheck.rules.views.fabric.rails import Rail
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.topology.pcie_hops import PcieHops

_WORKER = "import sys; sys.path.append(sys.argv[1]); from hostcheck.probe.verbs.worker import main; main()"
_WORKER_SECONDS = 600  # The probe itself gives up on this host sooner.


class Fabric:
    """This host's rails, open for experiments."""

    def __init__(self, source: Source, views: Views, rails: Sequence[Rail], token: str) -> None:
        self._source, self._views, self._token = source, views, token
        self._rails = {str(rail): rail for rail in rails}
        self._incast: tuple[Rail, Host] | None = None  # the rail, and the host before the incast
        self._stack = contextlib.ExitStack()
        complaints = []
        for python in (*filter(os.path.exists, SYSTEM_PYTHONS), sys.executable):
            argv = [python, "-I", "-B", "-c", _WORKER, os.path.dirname(hostcheck.__path__[0])]
            self._worker = self._stack.enter_context(Agents({"": argv}, Deadline(math.inf)))
            try:
                self._ask("hello")
                return
            except InputError as error:
                complaints.append(f"{python}: {error}")
        raise InputError(f"pyverbs does not load ({complaints[0]}). Install python3-pyverbs, for Python 3.9 or newer")

    def answer(self, do: str, **arguments: Any) -> Message:
        """Answer one request of the probe."""
        if do == "open_rails":
            return self._open_rails()
        if do == "open_connections":
            rail = self._rails[arguments["rail"]]
            self._incast = (rail, self._read_counters()) if arguments.pop("reads_counters") else None
            return self._ask(do, cpus=cpus_near(rail, self._views), **arguments)
        answer = self._ask(do, **arguments)
        if do == "close_connections" and self._incast:
            arrivals = self._ask("count_arrivals")  # Its wait also outlasts the kernel's cache of the counters.
            return {"arrivals": arrivals, "counters": self._counter_rises(*self._incast)}
        return answer

    def _ask(self, do: str, **arguments: Any) -> Message:
        answers = self._worker.ask({"": {"do": do, **arguments}}, _WORKER_SECONDS)
        if not answers:
            raise InputError(self._worker.lost[""])
        return answers[""]

    def _open_rails(self) -> Message:
        opened = {}
        for name, rail in self._rails.items():
            try:
                opened[name] = self._open(rail)
            except Unseen as unseen:
                opened[name] = {"obstacle": unseen.why}
        settings = self._views[NcclSetups].all[0].settings
        return {"rails": opened, "cross_nic": settings.integer("NCCL_CROSS_NIC", 2)}

    def _open(self, rail: Rail) -> Message:
        marking = marking_of(rail, self._views)
        device, number = rail.device.name, rail.port.number
        port = self._ask("open_port", rail=str(rail), device=device, number=number, marking=marking, token=self._token)
        if "obstacle" in port:
            return port
        links = [hop.expected.value.gbps for hop in self._views[PcieHops].above(rail.nic) if hop.expected.known]
        nic = {
            # The probe's queue pairs may all hash to one member of a bond, so only one member's rate is expected.
            "gbps": min([rail.port.gbps.value, *(gbps * PCIE_PAYLOAD_SHARE for gbps in links if gbps)]),
            "mtu": port["mtu"],
            "traffic_class": None if marking.gid_index is None else marking.traffic_class,
            "has_plain_datagrams": driver_of(rail.device.driver).has_plain_datagrams,
        }
        return {"nic": nic, "address": port["address"]}

    def _read_counters(self) -> Host:
        self._source.renew()
        return collect(self._source, previous=self._views[Host], reuse=SECTIONS.keys() - {"counters"})

    def _counter_rises(self, rail: Rail, before: Host) -> dict[str, float]:
        if not (sample := sample_of(before)):
            return {}
        # Only totals are needed, so the shortest interval that a rate needs does not apply.
        baseline = sample._replace(uptime=sample.uptime - MIN_BASELINE_AGE)
        growth = CounterGrowth(self._read_counters(), History(baseline))
        rises = {}
        for signal in INCAST_SIGNALS:
            if known := [rise.value.amount for rise in growth.of(rail, signal) if rise.known]:
                rises[signal] = sum(known)
        return rises
