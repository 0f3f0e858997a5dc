"""A built server whose timer is run step by step, through faults, repairs and reboots."""

import json

from hostcheck.state.encoding import decode, encode
from hostcheck.state.memory import TIMER, State
from hostcheck.state.moment import moment_of
from tests.builder import gpu_server
from tests.checking import acknowledged, check

HOUR, DAY = 3600, 86400


class Story:
    """Its first check is of a healthy server. The state goes through its JSON form after each step."""

    def __init__(self, server=None, config=""):
        self.server, self.config, self.state = server or gpu_server(2), config, State()
        self.boot_time, self._boots = 1_790_000_000, 1
        self.tick(0)

    @property
    def now(self):
        return self.boot_time + self.server.uptime

    def tick(self, seconds=150, track=TIMER):
        self.server.uptime += seconds
        self.server.files["/proc/stat"] = f"btime {self.boot_time:.0f}\n"
        self.result = check(self.server, state=self.state, track=track, config=self.config)
        self.state = decode(json.loads(json.dumps(encode(self.result.state))))
        return self.result

    def reboot(self, uptime=400, down_for=60):
        """The next check comes at about this uptime."""
        self.boot_time, self._boots = self.now + down_for, self._boots + 1
        self.server.uptime, self.server.boot_id, self.server.kernel_log = uptime, f"boot-{self._boots}", []

    def ack(self, *rules, devices=()):
        result = check(self.server, state=self.state, config=self.config)
        self.state = acknowledged(result.state, result.report, *rules, devices=devices)

    def xid(self, gpu=0, code=48, lag=0):
        """`lag` is how far the kernel's clock is behind the uptime."""
        self.server.uptime += 1
        address = self.server.gpus[gpu].pci.bdf[:-2]
        self.server.kernel_log.append(f"[{self.server.uptime - lag:.6f}] NVRM: Xid (PCI:{address}): {code}, an error")

    def count(self, nic, name, more=1):
        counters = self.server.nics[nic].counters
        counters[name] = counters.get(name, 0) + more

    def flap(self, nic=1):
        self.count(nic, "link_downed")

    @property
    def verdict(self):
        return self.result.report.verdict

    def episodes(self, rule):
        found = self.state.faults.episodes(moment_of(self.result.report.host.clock))
        return sorted((episode for episode in found if episode.rule == rule), key=lambda episode: episode.start)
