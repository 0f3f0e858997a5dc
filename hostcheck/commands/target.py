"""The host that a command is about, live or captured, with its config and state."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from hostcheck.checking import Report, judge, judge_with_state
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.host import SECTIONS, Host, collect
from hostcheck.collectors.inputs.opening import open_capture
from hostcheck.collectors.machine.serials import read_serials
from hostcheck.collectors.sources.answer_cache import AnswerCache, Effort
from hostcheck.collectors.sources.base import Source
from hostcheck.collectors.sources.capture import Capture
from hostcheck.config import Config, load_config
from hostcheck.live_host import chosen_root, open_live
from hostcheck.maintenance import is_paused
from hostcheck.outputs.terminal import complain
from hostcheck.rules.catalogue import Command, Rule
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.state.encoding import NewerFormat, decode
from hostcheck.state.episodes import KEPT_SECONDS, Episode, decode_episode
from hostcheck.state.machine import read_identity
from hostcheck.state.memory import MANUAL, State
from hostcheck.state.moment import Moment
from hostcheck.state.store import Store, own_store


class Target:
    """The host that a command is about.

    With a capture, nothing of this machine is read or written: the config and state are the capture's.
    """

    def __init__(
        self, capture: str | Sequence[str] | None, config: str | None = None, host_root: str | None = None
    ) -> None:
        self.source: Source
        self.store: Store | None = None
        self.answer_cache: AnswerCache | None = None
        self._outside_trial: State | None = None
        self.host_root = chosen_root(host_root) if capture is None else None
        if capture is not None:
            if host_root is not None:
                raise InputError("--host-root is for a live host, and cannot be used with --from")
            self.source = open_capture(capture)
            self.config = load_config(config, self.source)
            return
        self.config = self.read_config(config)
        self.store = own_store(open_live(self.host_root), complain)
        with contextlib.suppress(OSError):
            os.makedirs(self.store.folder, exist_ok=True)
        self.source = live = open_live(self.host_root, self.config.deadline, self.store.folder)
        self.answer_cache = live.answer_cache

    def read_config(self, path: str | None) -> Config:
        """Return the config. A container's own config, which the chart provides, comes before the host's."""
        own = load_config(path, open_live(None))
        return own if own.files or self.host_root is None else load_config(None, open_live(self.host_root))

    def allow(self, effort: Effort) -> None:
        """Let readings ask modules and mlxlink, where otherwise they only take the kept answers."""
        if self.answer_cache:
            self.answer_cache.effort = effort

    def with_switches(self, host: Host, seconds: float | None) -> Host:
        """Listen for LLDP on the Ethernet ports if that was asked for, and return the host with what was heard."""
        if not seconds or not self.answer_cache or not host.qos:
            return host
        from hostcheck.collectors.nic.lldp_listener import Listener

        listener = Listener(self.answer_cache, complain)
        listener.follow(host.qos)
        listener.wait(seconds)
        listener.follow(())
        self.source.renew()
        lasting = [name for name, section in SECTIONS.items() if section.max_age and name != "neighbours"]
        return collect(self.source, previous=host, reuse=lasting)

    def state(self) -> State:
        if self.store:
            return self.store.load()
        if not isinstance(self.source, Capture) or self.source.manifest.state is None:
            return State()
        try:
            return decode(self.source.manifest.state)
        except (ValueError, NewerFormat) as error:
            raise InputError(f"{self.source.name}: the state in capture.json cannot be read ({error})") from None

    def episodes(self, now: Moment) -> list[Episode]:
        """Return the host's episodes, oldest first. The state has the latest word on those that are in it."""
        episodes = self.store.archive().read() if self.store else []
        if isinstance(self.source, Capture) and not self.store:
            try:
                episodes = [decode_episode(each) for each in (self.source.manifest.state or {}).get("history", ())]
            except BAD_JSON as error:
                raise InputError(f"{self.source.name}: the history in capture.json cannot be read ({error})") from None
        by_key = {episode.key: episode for episode in (*episodes, *self.state().faults.episodes(now))}
        kept = [episode for episode in by_key.values() if now.time - (episode.end or now.time) < KEPT_SECONDS]
        return sorted(kept, key=lambda episode: (episode.start, episode.id))

    def keep_state_of_capture(self, folder: str) -> None:
        """Let the timer follow a series of captures. Their state has a file of its own, and begins as the first's."""
        if self.store is None:
            store = Store(folder, complain, read_identity(self.source), "replay")
            with store.locked() as stored:
                if not stored.runs:
                    captured = self.state()
                    store.save(captured._replace(faults=stored.faults) if stored.faults.open else captured)
            self.store = store

    def begin_trial(self, variables: Mapping[str, str], has_own_config: bool) -> None:
        """Switch to a separate state if this run has its own settings.

        They give other roles and findings, which the timer and `serve` must not inherit.
        """
        listed = os.environ.get("NCCL_IB_HCA")
        if self.store and (has_own_config or variables or listed):
            self._outside_trial = self.store.load()
            self.store = self.store.for_trial((self.config.policy, sorted(variables.items()), listed))

    def check(
        self,
        host: Host,
        rules: Sequence[Rule] | None = None,
        earlier: Host | None = None,
        track: str = MANUAL,
        is_recorded: bool = True,
    ) -> Report:
        """Judge as `run` does, and record the run unless the host is paused for maintenance."""
        if self.store and is_recorded and is_paused(self.host_root):
            self.store.change_all(State.paused)  # The pause may be over before the timer sees it.
        with self.store.locked() if self.store else contextlib.nullcontext(self.state()) as state:
            if self._outside_trial:
                state = state.with_events_of(self._outside_trial)
            report, after = judge_with_state(
                host, self.config.policy, state, track, rules=rules, earlier=earlier, is_sampled=is_recorded
            )
            if self.store and is_recorded and after != state and not is_paused(self.host_root):
                self.store.save(after)
                if track != MANUAL:
                    self.store.archive_episodes(after, host.clock.now or 0)
        return report

    def with_serials(self, report: Report) -> Report:
        """Add serial numbers to the report.

        Reading a card's serial takes long, so only the NICs that an alarm names are asked.
        """
        blamed = {name for finding in report.outcome.findings if finding.is_alarm for name in finding.subjects}
        cards = {device.bdf for device in report.host.rdma.assuming(()) if device.bdf in blamed}
        return report._replace(serials=read_serials(self.source, sorted(filter(None, cards))))

    def look(
        self,
        command: Command,
        variables: Mapping[str, str] = {},
        viewpoint: Viewpoint | None = None,
        lldp: float | None = None,
    ) -> Report:
        """Read the host and run a command's rules, leaving the state as it is."""
        viewpoint, state = viewpoint or Viewpoint(), self.state()
        host = collect(self.source, pid=viewpoint.pid, variables=variables, is_job=viewpoint.is_job)
        host = self.with_switches(host, lldp)
        history, held = state.history(host.clock, MANUAL), state.still_held(host.clock)
        return judge(host, self.config.policy, history, command=command, viewpoint=viewpoint, held=held)


def refuse_another_host(earlier: Host, host: Host) -> None:
    names = {each.system.hostname.value for each in (earlier, host) if each.system.hostname.known}
    if len(names) > 1 and earlier.clock.boot_id.or_none() != host.clock.boot_id.or_none():
        raise InputError(f"--since is a capture of {earlier.system.hostname.value}, not {host.system.hostname.value}")
