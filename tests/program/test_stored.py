"""What a release wrote must open in every later one. Never rewrite these files: a new format gets a new folder."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.fleet.comparison import compare_fleet
from hostcheck.fleet.loading import ReportLoader
from hostcheck.outputs.fleet import json as fleet_json
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.hosts import Fleet
from hostcheck.state.encoding import NewerFormat, decode, encode
from hostcheck.state.store import Store

pytestmark = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parents[1] / "stored").iterdir()), ids=lambda path: path.name
)


# By folder: the rules with findings in the report, and the number of devices in the state.
RULES = {
    "format-1": {"pfc-disabled", "rdma-link-flapping"},
    "format-1-40b4cd7": {
        *("gpu-errors", "gpu-nic-traffic-imbalance", "known-bad-version", "pfc-disabled", "rdma-link-flapping"),
    },
}
DEVICES = {"format-1": 4, "format-1-40b4cd7": 8}


def state_folder(folder):
    """The first release's folder has only state.json. Later ones have the whole state folder."""
    return folder / "state" if (folder / "state").is_dir() else folder


def damaged(node, data):
    """With one value, at any depth, replaced."""
    if isinstance(node, dict | list) and node and data.draw(st.integers(0, 4)):
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        node[key] = damaged(node[key], data)
        return node
    return data.draw(st.sampled_from([None, True, -1, 1e400, "", "x", [], [[]], {}, {"x": {}}]))


def verdicts(report):
    return [
        [(each["rule"], each["severity"], each["subjects"]) for each in report[kind]]
        for kind in ("findings", "silenced")
    ]


@pytest.mark.parametrize("config", [None, "config.toml"])
def test_a_snapshot_gives_its_report_with_its_config_and_held_findings(hostcheck, folder, config):
    options = ["--config", folder / config] if config else []
    ran = hostcheck("run", "--from", folder / "snapshot.tar.xz", "--format", "json", *options)
    now, then = json.loads(ran.out), json.loads((folder / "report.json").read_text())
    assert (verdicts(now), now.keys() >= then.keys()) == (verdicts(then), True)


def test_a_report_can_be_compared(hostcheck, folder):
    fields = json.loads(hostcheck("compare", folder / "report.json", "--format", "json").out)
    assert (fields["hosts"], fields["unreadable"]) == (["gpu-01"], [])
    assert {each["rule"] for each in fields["host_findings"]} == RULES[folder.name]


def test_the_state_keeps_its_samples_devices_and_findings(folder):
    state = Store(str(state_folder(folder)), pytest.fail).load()
    assert (max(map(len, state.samples.values())), len(state.devices)) == (2, DEVICES[folder.name])
    assert [fault.finding.rule for fault in state.faults.open.values() if fault.is_event] == ["rdma-link-flapping"]


def test_an_upgrade_forgets_no_standing_fault_and_logs_none_again(hostcheck, folder, tmp_path, monkeypatch):
    if not (folder / "state").is_dir():
        pytest.skip("the first release's standing.json was not kept")
    shutil.copytree(folder / "state", state := tmp_path / "state")
    store = Store(str(state), pytest.fail)
    before = store.load()
    assert {fault.finding.rule for fault in before.faults.open.values()} == RULES[folder.name]
    assert all(trial.load().devices == before.devices for trial in store.trials())
    (state / "state.json").rename(state / "replay.json")
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(state))
    ran = hostcheck("systemd", "check", "--from", folder / "snapshot.tar.xz")
    assert "critical" not in ran.out and "rdma-link-flapping" not in ran.out
    assert (state / "verdict").read_text().startswith("fault ") and not (state / "standing.json").exists()


@given(data=st.data())
def test_a_report_or_state_with_any_field_replaced_opens_or_is_named_as_damaged(folder, data):
    loader = ReportLoader(pytest.fail)
    loader.add_report(damaged(json.loads((folder / "report.json").read_text()), data), "report")
    assert len(loader.reports()) + len(loader.unreadable) == 1
    if reports := loader.reports():
        assert fleet_json.render(compare_fleet(Fleet(reports), Policy()))
    with contextlib.suppress(ValueError, NewerFormat):
        state = decode(damaged(json.loads((state_folder(folder) / "state.json").read_text()), data))
        assert json.dumps(encode(state))
