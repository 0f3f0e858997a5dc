"""Makes each file and folder of a host unreadable in turn. No alarm may appear, and none may become a pass."""

import pytest

from hostcheck.checking import judge_with_state
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.capture import Capture
from hostcheck.rules.policy import Policy
from hostcheck.state.memory import MANUAL, State
from tests.builder import gpu_server
from tests.checking import Result, later
from tests.damage import DamagedTree
from tests.sick_hosts import FAULTS, HEALTHY_TWINS

HOSTS = [
    (
        "numa-memory-imbalance",
        "pcie-link-degraded",
        "pcie-acs-redirect",
        "iommu-translation",
        "pcie-errors",
        "rdma-link-errors",
    ),
    ("rdma-transport-errors", "rdma-firmware-mismatch", "rdma-memlock-low", "roce-mtu", "roce-arp-flux"),
    ("nccl-hca-selection", "nccl-socket-interface", "pfc-disabled", "ecn-disabled", "rdma-rate-degraded"),
    ("nccl-tcp-fallback-live", "gpudirect-unavailable", "pfc-storm", "roce-gid-invalid", "gpu-errors"),
    ("rdma-port-down", "nccl-tcp-fallback", "process-numa-mismatch"),
    ("gpu-nic-root-mismatch", "pfc-priority-mismatch"),
    *((name,) for name in HEALTHY_TWINS),
]


def run(tree, earlier):
    return Result(*judge_with_state(collect(Capture(tree, "test")), Policy(), State(), MANUAL, earlier=earlier))


@pytest.mark.parametrize("names", HOSTS, ids=lambda names: names[0])
def test_one_unreadable_file_raises_no_alarm_and_passes_no_fault(names):
    before = gpu_server(2)
    server = later(before)
    for name in names:
        (FAULTS | HEALTHY_TWINS)[name](server)
    earlier, tree = collect(before.capture()), server.tree()
    whole = run(watched := DamagedTree(tree, {}), earlier)
    assert whole.alarms == set(names) & set(FAULTS)
    wrong = {}
    for path in sorted(watched.touched - {"/capture.json"}):
        result = run(DamagedTree(tree, {path: "error"}), earlier)
        # Where the class is lost, PFC on another priority still shows as a rail unlike the other.
        invented = result.alarms - whole.alarms - {"qos-inconsistent" * ("pfc-priority-mismatch" in names)}
        hidden = {rule for rule in whole.alarms if result.results[rule] not in ("fail", "skipped")}
        if invented or hidden:
            wrong[path] = invented, hidden
    assert wrong == {}
