"""The daemon's cycles on a built server, with a clock that the test moves."""

from hostcheck.collectors.sources.capture import Capture
from hostcheck.config import Config
from hostcheck.daemon.agent import Agent
from hostcheck.daemon.shared_state import SharedState
from hostcheck.state.memory import State
from tests.serving import series_of

INTERVAL = 15


class Following(Capture):
    """Shows a server as it is at each `renew`, and notes what is asked."""

    def __init__(self, server):
        self.server, self.asked, self.queried = server, [], []
        super().__init__(server.tree(), server.hostname)

    def renew(self):
        super().renew()
        self._tree = self.server.tree()

    def read(self, path, *limit):
        self.asked.append(path)
        return super().read(path, *limit)

    def query(self, query, *arguments):
        self.queried.append(query.name)
        return super().query(query, *arguments)


class Watched:
    """Has had its first cycle."""

    def __init__(self, server, store=None, **options):
        self.server, self.source = server, Following(server)
        state = SharedState(store, store.load() if store else State())
        self.agent = Agent(self.source, Config(), state, INTERVAL, clock=lambda: server.uptime, **options)
        self.latest = self.agent.latest
        self.agent.cycle()

    def cycle(self, times=1):
        for _ in range(times):
            self.source.asked.clear()
            self.source.queried.clear()
            self.server.uptime += INTERVAL
            self.agent.cycle()

    def series(self, name):
        return series_of(self.latest.metrics().body.decode(), f"hostcheck_{name}")

    @property
    def alarms(self):
        return {finding.rule for finding in self.latest.result.report.outcome.findings if finding.is_alarm}

    @property
    def asked_nvidia_smi(self):
        return "/commands/nvidia-smi_-q_-x" in self.source.asked
