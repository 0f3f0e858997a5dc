"""The agent's main loop. It takes requests from its stdin alone, and opens no port."""

import json
import os
import queue
import select
import threading
import traceback
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.base import Source
from hostcheck.files import deliver
from hostcheck.probe.agent.fabric import Fabric
from hostcheck.probe.agent.ranks import Ranks
from hostcheck.probe.agents import Message
from hostcheck.probe.plan import chosen_rails
from hostcheck.probe.protocol import MARK, SILENCE_SECONDS, VERSION
from hostcheck.probe.users import user_of_gpus, user_of_nics
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.nccl.setups import NcclSetups

_OF_RANKS = ("count_gpus", "start_ranks", "poll_ranks", "end_ranks")


def serve_requests(source: Source, policy: Policy) -> None:
    """Answer requests until stdin ends or falls silent. The process then exits, whatever it is doing."""
    requests: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    agent = _Agent(source, policy)
    while True:
        try:
            answer = agent.answer(**json.loads(requests.get()))
        except InputError as error:
            answer = {"error": str(error)}
        except Exception as error:
            answer = {"error": traceback.format_exception_only(error)[-1].strip()}
        deliver(f"\n{MARK}{json.dumps(answer)}\n")


def _read_requests(requests: "queue.Queue[bytes]") -> None:
    received = b""
    while select.select([0], [], [], SILENCE_SECONDS)[0] and (data := os.read(0, 1 << 16)):
        *lines, received = (received + data).split(b"\n")
        for line in filter(None, lines):
            requests.put(line)
    os._exit(0)  # The kernel destroys the queue pairs, and kills the ranks.


class _Agent:
    def __init__(self, source: Source, policy: Policy) -> None:
        self._source, self._policy = source, policy

    def answer(self, do: str, **arguments: Any) -> Message:
        if do == "hello":
            return self._hello(**arguments)
        if do in _OF_RANKS:
            answer: Message = getattr(self._ranks, do)(**arguments)
            return answer
        return self._fabric.answer(do, **arguments)

    def _hello(
        self,
        version: int,
        token: str,
        variables: Mapping[str, str],
        nics: Sequence[str],
        uses_gpus: bool,
        tests_fabric: bool,
    ) -> Message:
        """Read the host, and say who is using the devices that the probe needs."""
        if version != VERSION:
            raise InputError("it has another release of hostcheck")
        host = collect(self._source, variables=variables, is_job=True)
        self._views = Views(host, self._policy, History(), Viewpoint(is_job=True))
        self._token, self._variables, self._nics = token, variables, nics
        whole_host = Views(host, self._policy, History(), Viewpoint())
        user = user_of_gpus(self._views[NcclSetups].all[0].gpus, whole_host) if uses_gpus else None
        rails = chosen_rails(self._views, nics) if nics else self._views[Rails].all
        return {"user": user or user_of_nics(rails, self._source, whole_host, must_know=tests_fabric)}

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self._views, self._variables)

    @cached_property
    def _fabric(self) -> Fabric:
        return Fabric(self._source, self._views, chosen_rails(self._views, self._nics), self._token)
