"""Starts an agent on each host, and asks many of them at once."""

import contextlib
import json
import math
import os
import resource
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from hostcheck.probe.measure import Deadline
from hostcheck.probe.protocol import HEARTBEAT_SECONDS, MARK

Message = dict[str, Any]
_LONGEST_ANSWER = 64 << 20
_SECONDS_TO_END = 10


class ProbedHosts(Protocol):
    """The hosts of a probe. One that fails is asked no more, and `lost` says why."""

    lost: dict[str, str]

    def ask(self, requests: Mapping[str, Message], seconds: float) -> dict[str, Message]:
        """Send each host its request, and return the answers that come within that time."""


class _Agent:
    def __init__(self, argv: Sequence[str]) -> None:
        # In a session of its own, ssh or srun does not get the terminal's Ctrl-C, so it can wait for the agent to end.
        self.process = subprocess.Popen(
            argv, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.last_words = "its agent ended without a word"
        self._received = bytearray()

    def send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # Its output then ends too, and shows why.
            self.input.write(f"{line}\n".encode())

    def receive(self) -> Message | None:
        """Read what is waiting. Return the answer if it is complete, and an error if the agent has ended."""
        data = os.read(self.output.fileno(), 1 << 20)
        self._received += data or b"\n"
        while (end := self._received.find(b"\n")) >= 0:
            line = self._received[:end].decode(errors="replace").strip()
            del self._received[: end + 1]
            if MARK in line:
                with contextlib.suppress(ValueError, TypeError):
                    return dict(json.loads(line.partition(MARK)[2]))
                return {"error": "its answer is damaged"}
            self.last_words = line[:300] or self.last_words
        if len(self._received) > _LONGEST_ANSWER:
            return {"error": "its answer is too long"}
        return None if data else {"error": self.last_words}


class Agents:
    """The running agents, by host. An agent ends when its stdin closes, so none outlives hostcheck."""

    def __init__(self, commands: Mapping[str, Sequence[str]], deadline: Deadline) -> None:
        self.lost: dict[str, str] = {}
        self._commands, self._deadline = commands, deadline
        self._agents: dict[str, _Agent] = {}
        self._next_heartbeat = 0.0

    def __enter__(self) -> "Agents":
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        for host, argv in self._commands.items():
            try:
                self._agents[host] = _Agent(argv)
            except OSError as error:
                self.lost[host] = f"cannot run {argv[0]}: {error.strerror}"
            self._send_heartbeats()
        return self

    def __exit__(self, *_: object) -> None:
        for agent in self._agents.values():
            agent.input.close()
        patience = Deadline(_SECONDS_TO_END)
        for host, agent in self._agents.items():
            try:
                agent.process.wait(0 if host in self.lost else patience.left())
            except subprocess.TimeoutExpired:
                os.killpg(agent.process.pid, signal.SIGKILL)
                agent.process.wait()
            agent.output.close()

    def ask(self, requests: Mapping[str, Message], seconds: float) -> dict[str, Message]:
        """Send each host its request, and return the answers that come within that time."""
        answers = dict(self.answers(requests, seconds))
        return {host: answers[host] for host in requests if host in answers}

    def answers(
        self, requests: Mapping[str, Message], seconds: float, seconds_for_the_last: float = math.inf
    ) -> Iterator[tuple[str, Message]]:
        """As `ask`, but yield each answer as it comes.

        Once half of the hosts have answered, stop when no answer has come for `seconds_for_the_last`.
        """
        began, patience, answered = time.monotonic(), Deadline(self._deadline.left(seconds)), 0
        silence = Deadline(math.inf)
        with selectors.DefaultSelector() as waiting:
            for host in requests.keys() - self.lost.keys():
                self._agents[host].send(json.dumps(requests[host]))
                waiting.register(self._agents[host].output, selectors.EVENT_READ, host)
            while waiting.get_map() and (left := patience.left(silence.left())):
                self._send_heartbeats()
                for key, _ in waiting.select(min(left, HEARTBEAT_SECONDS)):
                    if (answer := self._agents[key.data].receive()) is None:
                        continue
                    waiting.unregister(key.fileobj)
                    if "error" in answer:
                        self._lose(key.data, str(answer["error"]))
                        continue
                    yield key.data, answer
                    answered += 1
                    if answered >= len(waiting.get_map()):
                        silence = Deadline(seconds_for_the_last)
            late = f"it did not answer in {min(seconds, time.monotonic() - began):.0f} s"
            for key in waiting.get_map().values():
                self._lose(key.data, late if self._deadline.left() else "the deadline passed")

    def _lose(self, host: str, why: str) -> None:
        self.lost[host] = why
        self._agents[host].input.close()

    def _send_heartbeats(self) -> None:
        if time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            for host in self._agents.keys() - self.lost.keys():
                self._agents[host].send("")
