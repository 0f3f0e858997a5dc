"""The agent's part in `probe --nccl`: one child process for each GPU. Each public method answers one request."""

import contextlib
import json
import os
import re
import sys
import time
from collections.abc import Mapping

from hostcheck.collectors.errors import InputError
from hostcheck.probe.agent import rank
from hostcheck.probe.agents import Message
from hostcheck.probe.children import Child
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.reference_host import gpu_limit, rails_limit, reference_host
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.topology.devices import Devices

_START_SECONDS = 90  # a GPU's runtime can take long to start
_LOG_SETTINGS = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,NET,GRAPH",
    "NCCL_DEBUG_FILE": "",
    "NCCL_RAS_ENABLE": "0",  # RAS would take a share of the port on which a job's ranks answer.
}


class Ranks:
    """This host's ranks."""

    def __init__(self, views: Views, variables: Mapping[str, str]) -> None:
        self._views = views
        self._variables = {**os.environ, **variables, **_LOG_SETTINGS}
        self._stack = contextlib.ExitStack()
        self._children: list[Child] = []
        self._gpus = 0
        environment = views[NcclSetups].all[0].environment
        preloaded = re.search(r"[^\s:]*lib[nr]ccl\.so[^\s:]*", self._variables.get("LD_PRELOAD", ""))
        self._library = preloaded[0] if preloaded else environment.path or environment.library.soname

    def count_gpus(self) -> Message:
        """Load the library, and ask the GPU's runtime how many GPUs a job would see."""
        with self._start() as child:
            child.wait(_START_SECONDS)
            state = _state_of(child)
        if not (gpus := state.get("gpus")):
            why = state.get("why", "the GPU's runtime shows no GPU")
            raise InputError(f"{why}. Use the job's environment, or name its library with --env LD_PRELOAD=PATH")
        self._gpus, reference = gpus, reference_host(self._views, "")
        rates = reference.rail_gbps.assuming(()) if reference.rail_gbps is not None else ()
        limits = [gpu_limit(gpu.model or "") for gpu in self._views[Devices].gpus]
        ceiling = rails_limit(rates, gpus, reference.gpus, next(iter(limits), None)) if rates else 0
        return {
            "gpus": gpus,
            "library": self._library,
            "rails_gbps": ceiling * 8,
            "can_fill_rails": bool(limits) and all(limits),
        }

    def start_ranks(self, first: int, ranks: int, id: str = "") -> Message:
        """Start this host's ranks. The host of rank 0 answers with the communicator's id."""
        for gpu in range(self._gpus):
            self._children.append(child := self._stack.enter_context(self._start(gpu, first + gpu, ranks, id=id)))
            end = time.monotonic() + _START_SECONDS
            while not id:
                is_over = child.wait(0.05) or time.monotonic() > end
                id = _state_of(child).get("id", "")
                if is_over and not id:
                    return {}
        return {"id": id}

    def poll_ranks(self) -> Message:
        """Say whether any rank is still at work, and whether any has failed."""
        results = [_end_of(child)["result"] for child in self._children]
        return {"is_running": "hung" in results, "has_failed": "failed" in results}

    def end_ranks(self) -> Message:
        """Kill the ranks that still run, and give each rank's result and NCCL's log."""
        with self._stack:
            lines = "\n".join(child.output() for child in self._children).splitlines()
            log = "".join(f"{line}\n" for line in lines if line and not line.startswith(rank.MARK))
            return {"ranks": [_end_of(child) for child in self._children], "log": log}

    def _start(self, *place: int, id: str = "") -> Child:
        argv = [sys.executable, "-I", "-S", rank.__file__, self._library, *map(str, place)]
        return Child(argv, variables=self._variables | {rank.ID_VARIABLE: id})


def _state_of(child: Child) -> Message:
    state: Message = {}
    for line in child.output().splitlines():
        if line.startswith(rank.MARK):
            with contextlib.suppress(ValueError):  # It is still being written.
                state |= json.loads(line.removeprefix(rank.MARK))
    return state


def _end_of(child: Child) -> Message:
    has_ended = child.has_ended()
    state = _state_of(child)
    state.pop("id", None)
    return ({"result": "failed", "why": "the process died"} if has_ended else {"result": "hung"}) | state
