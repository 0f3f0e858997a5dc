"""Keeps the Node's condition current and posts events, in a thread of its own: a check never waits for the cluster."""

import contextlib
import math
import random
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from http import HTTPStatus

from hostcheck.checking import Report
from hostcheck.collectors.bugs import tell_of_bug
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Cause
from hostcheck.kubernetes import condition as conditions
from hostcheck.kubernetes.api import Api, ApiError, Json, api_of_own_pod
from hostcheck.kubernetes.condition import NodeCondition
from hostcheck.kubernetes.events import Event, events_for
from hostcheck.kubernetes.pacing import HEARTBEAT_SECONDS, Allowance, Backoff
from hostcheck.outputs.terminal import complain
from hostcheck.state.verdict import Verdict

MAX_WAITING_EVENTS = 100
_STEP_SECONDS = 1.0
_FAREWELL_SECONDS = 3.0
# An event must leave this many writes of the allowance for more urgent ones.
_RESERVE_AFTER_POD_EVENT, _RESERVE_AFTER_NODE_EVENT = 10, 25


class Reporter:
    """Keeps the Node's condition and events up to date.

    `lapse` returns a reason and a message while the last report no longer holds, and otherwise None.
    """

    def __init__(
        self,
        api: Api,
        node: str,
        lapse: Callable[[], tuple[str, str] | None],
        clock: Callable[[], float] = time.monotonic,
        dice: random.Random | None = None,
    ) -> None:
        self._api, self._node, self._lapse, self._clock = api, node, lapse, clock
        self._dice = dice or random.Random()
        # Written by the checks' thread.
        self._verdict: Verdict | None = None
        self._events: deque[Event] = deque()
        self._lock = threading.Lock()
        self._is_dropping = False
        # Used only by the reporter's thread.
        self._node_uid: str | None = None
        self._on_node: Json | None = None  # our condition, as the server last gave it
        self._needs: tuple[str, ...] = ()
        self._heartbeat_due = -math.inf
        self._allowance = Allowance(clock())
        self._backoffs = {"the condition": Backoff(self._dice), "events": Backoff(self._dice)}
        self._errors: dict[str, str] = {}

    def take(self, report: Report) -> None:
        """Accept a new report from the checks' thread. Nothing is sent here."""
        try:
            self._take(report)
        except Exception as error:  # The metrics must not suffer for it.
            tell_of_bug("the Kubernetes reporter", error)
            self._verdict = Verdict("unknown", Cause.BUG.value)

    def _take(self, report: Report) -> None:
        events = list(events_for(report.changes, report.host.pods, time.time()))
        with self._lock:
            self._verdict = report.verdict
            self._events.extend(events)
            is_full = len(self._events) > MAX_WAITING_EVENTS
            while len(self._events) > MAX_WAITING_EVENTS:
                self._events.remove(next((each for each in self._events if not each.pod), self._events[0]))
        if is_full and not self._is_dropping:
            complain("too many events are waiting to be sent to Kubernetes, so the oldest are dropped")
        self._is_dropping = is_full or (self._is_dropping and bool(self._events))

    def step(self) -> None:
        """Make the requests that are due."""
        self._attempt("the condition", self._write_condition)
        if "the condition" not in self._errors:  # One request is enough to learn that the server is back.
            self._attempt("events", self._post_events)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        is_ending = threading.Event()

        def work() -> None:
            while not is_ending.wait(_STEP_SECONDS):
                self.step()
            self._attempt("the condition", self.withdraw)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_ending.set()
            thread.join(_FAREWELL_SECONDS)

    def withdraw(self) -> None:
        """Change a good condition to Unknown when the agent stops, because Kubernetes never expires a condition."""
        if self._on_node and self._on_node.get("status") == "False":
            self._patch(NodeCondition("Unknown", "Stopped", "the agent has stopped"))

    def _attempt(self, what: str, write: Callable[[], None]) -> None:
        if self._clock() < self._backoffs[what].until:
            return
        try:
            write()
        except Exception as error:
            self._backoffs[what].fail(self._clock())
            why = str(error) if isinstance(error, ApiError) else tell_of_bug("the Kubernetes reporter", error)
            if self._errors.get(what) != why:
                complain(f"cannot send {what} to Kubernetes, and will try again: {why}")
            self._errors[what] = why

    def _succeed(self, what: str) -> None:
        self._backoffs[what].reset()
        if self._errors.pop(what, None):
            complain(f"Kubernetes accepts {what} again")

    def _write_condition(self) -> None:
        if self._node_uid is None:
            self._note(self._api.request("GET", conditions.status_path(self._node)))
            self._needs = conditions.parse(self._on_node).needs if self._on_node else ()
            self._succeed("the condition")
        if (wanted := self._wanted()) is None:
            return
        self._needs = wanted.needs
        is_current = self._on_node and wanted.says_the_same_as(conditions.parse(self._on_node))
        if (not is_current or self._clock() >= self._heartbeat_due) and self._allowance.take(self._clock()):
            self._patch(wanted)

    def _wanted(self) -> NodeCondition | None:
        """Return the condition that the Node should have, or None until the first check has ended or is overdue."""
        with self._lock:
            verdict = self._verdict
        if lapse := self._lapse():
            return NodeCondition("Unknown", *lapse, self._needs)
        return conditions.condition_for(verdict, self._needs) if verdict else None

    def _patch(self, condition: NodeCondition) -> None:
        patch = conditions.setting_patch(condition, self._on_node, time.time())
        self._heartbeat_due = -math.inf  # With no answer, it is not known what the Node says.
        try:
            self._note(self._api.request("PATCH", conditions.status_path(self._node), patch))
        except ApiError:
            self._allowance.give_back()
            raise
        self._heartbeat_due = self._clock() + self._dice.uniform(*HEARTBEAT_SECONDS)
        self._succeed("the condition")

    def _note(self, node: Json) -> None:
        try:
            self._node_uid, self._on_node = node["metadata"]["uid"], conditions.fields_on(node)
        except (KeyError, TypeError, AttributeError):
            raise ApiError("its answer is not a Node") from None

    def _post_events(self) -> None:
        """Post only a few events, so that the condition never waits long behind them."""
        for _ in range(3):
            with self._lock:
                event = min(self._events, key=lambda each: not each.pod, default=None)
            if event is None or self._node_uid is None:
                return
            reserve = _RESERVE_AFTER_POD_EVENT if event.pod else _RESERVE_AFTER_NODE_EVENT
            if not self._allowance.take(self._clock(), reserve):
                return
            try:
                self._api.request("POST", *event.request(self._node, self._node_uid))
            except ApiError as error:
                if error.may_pass:
                    raise
                if error.status != HTTPStatus.CONFLICT:  # An earlier try got through.
                    complain(f"Kubernetes refused the event {event.reason}: {error}")
            self._succeed("events")
            with self._lock, contextlib.suppress(ValueError):
                self._events.remove(event)


def reporter_for_own_pod(node: str, lapse: Callable[[], tuple[str, str] | None]) -> Reporter:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", node):
        raise InputError(f'--kubernetes-node takes the name of a Node, as spec.nodeName gives it, not "{node}"')
    return Reporter(api_of_own_pod(), node, lapse)
