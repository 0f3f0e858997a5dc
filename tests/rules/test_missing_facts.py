"""Makes every file of one kind unreadable on a faulty host, and holds what that changes against a golden file."""

import re

import pytest

from hostcheck.checking import judge_with_state
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.capture import Capture
from hostcheck.rules.policy import Policy
from hostcheck.state.memory import MANUAL, State
from tests.builder import gpu_server
from tests.checking import Result, later
from tests.damage import DamagedTree
from tests.golden import assert_golden
from tests.links import with_modules, with_switches
from tests.sick_hosts import FAULTS
from tests.software_hosts import with_ufw
from tests.transfer_hosts import DEEPEP, NIXL, TWO_HOSTS, in_a_rack, serving

NO_RDMA = {"UCX_TLS": "cuda_copy,cuda_ipc,tcp"}
HOSTS = {
    "hardware": ("pcie-link-degraded", "pcie-acs-redirect", "pcie-errors", "rdma-rate-degraded", "gpu-errors", None),
    "settings": ("pfc-disabled", "ecn-disabled", "roce-mtu", "roce-arp-flux", "nccl-tcp-fallback-live"),
    "libraries": ("gpu-nic-root-mismatch", "rdma-port-down", "gpudirect-unavailable", "libraries", "firewall"),
}
MORE_FAULTS = {
    "libraries": lambda server: in_a_rack(serving([*NIXL, *DEEPEP], TWO_HOSTS | NO_RDMA, server=server, received=9)),
    "firewall": with_ufw,
}


def kind_of(path):
    """Return the last two parts of a path, without the numbers of devices and processes."""
    return "/".join(re.sub(r"[0-9a-f]{4}:\S{7}|\d+", "N", path).split("/")[-2:])


def results(tree, earlier):
    result = Result(*judge_with_state(collect(Capture(tree, "test")), Policy(), State(), MANUAL, earlier=earlier))
    gaps = {check.rule: len(check.unchecked) for check in result.report.outcome.checks}
    found = [finding.rule for finding in result.findings]
    return {rule: f"{verdict} {found.count(rule)} {gaps[rule]}" for rule, verdict in result.results.items()}


@pytest.mark.parametrize("name", HOSTS)
def test_what_each_kind_of_file_decides(name):
    before = with_modules(with_switches(gpu_server(2)))
    server = later(before)
    for fault in HOSTS[name]:
        (FAULTS | MORE_FAULTS)[fault](server)
    earlier, tree = collect(before.capture()), server.tree()
    whole = results(watched := DamagedTree(tree, {}), earlier)
    kinds = {}
    for path in sorted(watched.touched & tree.files.keys() - {"/capture.json"}):
        kinds.setdefault(kind_of(path), []).append(path)
    lines = ["# kind of file, and then each rule that changes: its result, its findings and its gaps"]
    for kind, paths in sorted(kinds.items()):
        damaged = results(DamagedTree(tree, dict.fromkeys(paths, "error")), earlier)
        if changes := [f"  {rule}: {whole[rule]} -> {now}" for rule, now in damaged.items() if now != whole[rule]]:
            lines += [kind, *changes]
    assert_golden(f"missing-facts-{name}.txt", "\n".join(lines) + "\n")
