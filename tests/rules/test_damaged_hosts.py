"""Loses files of fake hosts at random. A fault must never be hidden, and none must be invented."""

import random

import pytest

from hostcheck.checking import judge_with_state
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.capture import Capture
from hostcheck.outputs.report import json, text
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.policy import Policy
from hostcheck.state.memory import MANUAL, State
from tests.builder import gpu_server
from tests.checking import Result, later

RUBBISH = b"\xff\xfe\x00 N/A (no PMA) \x1b[2J"


def fault(part, **changes):
    return lambda server: vars(part(server)).update(changes)


def nic(server):
    return server.nics[1]


FAULTS = {
    None: lambda server: server.add_job(),
    "gpu-nic-root-mismatch": lambda server: server.add_gpu(server.root_port(1)),
    "numa-memory-imbalance": fault(lambda server: server, memory_gib=[1024, 512]),
    "process-numa-mismatch": lambda server: server.add_job(cpus="0-7"),
    "pcie-link-degraded": fault(lambda server: nic(server).pci, link=(32, 8)),
    "pcie-acs-redirect": fault(lambda server: nic(server).port, acs=0x1D),
    "iommu-translation": fault(lambda server: server.gpus[0].pci, iommu="DMA"),
    "pcie-errors": fault(lambda server: nic(server).pci, aer={"fatal": 1}),
    "gpudirect-unavailable": lambda server: server.files.update({"/sys/module/nvidia_peermem": None}),
    "nccl-tcp-fallback": lambda server: server.nccl_conf.update(NCCL_IB_DISABLE=1),
    "nccl-tcp-fallback-live": lambda server: server.add_job(uses_rdma=False),
    "nccl-socket-interface": lambda server: server.nccl_conf.update(NCCL_SOCKET_IFNAME="eth9"),
    "rdma-port-down": fault(nic, state="DOWN"),
    "rdma-rate-degraded": fault(nic, gbps=200),
    "rdma-link-errors": fault(nic, counters={"symbol_error": 9000}),
    "rdma-firmware-mismatch": fault(nic, firmware="28.1.1"),
    "rdma-memlock-low": lambda server: server.add_process(900, "slurmd", memlock=65536),
    "pfc-disabled": fault(nic, pfc=()),
    "pfc-priority-mismatch": fault(nic, pfc=(5,)),
    "pfc-storm": fault(nic, counters={"rx_prio3_pause_duration": 50_000_000}),
    "ecn-disabled": fault(nic, ecn=()),
    "roce-gid-invalid": fault(nic, address=None),
    "roce-mtu": fault(nic, mtu=1500),
    "roce-arp-flux": fault(nic, address="198.18.0.11/24"),
}
ROUNDS = 42  # for each of the 24 hosts: 1,008 in all


class DamagedTree:
    """Fails the reads of some files and folders, or fills the files with rubbish."""

    def __init__(self, tree, damage):
        self._tree, self._damage, self.touched = tree, damage, set()
        self.readlink, self.exists = tree.readlink, tree.exists

    def read(self, path, limit):
        content = self._tree.read(path, limit)
        # Any bytes are a valid process name or memory map.
        return RUBBISH if self._is_rubbish(path) and not path.endswith(("/comm", "/maps")) else content

    def entries(self, path):
        names = self._tree.entries(path)
        if self._is_rubbish(path):
            raise OSError(5, "Input/output error")
        return names

    def _is_rubbish(self, path):
        self.touched.add(path)
        if self._damage.get(path) == "error":
            raise OSError(5, "Input/output error")
        return path in self._damage


def run(tree, earlier):
    report, state = judge_with_state(collect(Capture(tree, "test")), Policy(), State(), MANUAL, earlier=earlier)
    assert json.render(report) and "\x1b" not in text.render(report, Screen())
    return Result(report, state)


@pytest.mark.parametrize("rule", FAULTS)
def test_damage_never_gives_a_traceback_a_pass_or_a_false_alarm(rule):
    before = gpu_server(2)
    server = later(before)
    FAULTS[rule](server)
    earlier, tree, chance = collect(before.capture()), server.tree(), random.Random(str(rule))
    whole = run(watched := DamagedTree(tree, {}), earlier)
    assert whole.alarms == {rule} - {None}
    paths = sorted(watched.touched - {"/capture.json"})
    for _ in range(ROUNDS):
        damage = {
            path: chance.choice(["error", "rubbish"]) for path in chance.sample(paths, chance.choice([3, 10, 40]))
        }
        result = run(DamagedTree(tree, damage), earlier)
        # Where the class is lost, PFC on another priority still shows as a rail unlike the other.
        assert result.alarms <= whole.alarms | {"qos-inconsistent" * (rule == "pfc-priority-mismatch")}, damage
        assert rule is None or result.results[rule] in ("fail", "skipped"), damage
