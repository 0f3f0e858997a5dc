"""Episodes, from the checks that record them to `hostcheck history`."""

import json
import sqlite3
import time

import pytest

from hostcheck.commands.history import parse_time
from hostcheck.state.archive import Archive
from hostcheck.state.encoding import encode
from hostcheck.state.episodes import Episode
from hostcheck.state.memory import SERVE
from tests.golden import assert_golden
from tests.scheduled import Node
from tests.stories import DAY, HOUR, Story

FLAP = Episode("flap@mlx5_1", "rdma-link-flapping", "warning", "node", ("mlx5_1",), "it went down", (), 1.0, 0, 0)


def run_job(story, number):
    story.server.files = {path: text for path, text in story.server.files.items() if not path.startswith("/proc/5")}
    story.server.links.clear()
    if number:
        story.server.add_job(hosts=1, env={"SLURM_JOB_ID": number}, age=10)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """A capture from the morning after a pause storm under job 11, and an Xid that ended job 12."""
    story = Story()
    run_job(story, 11)
    for share in (0.09, 0.7, 0.07):
        story.count(1, "tx_prio3_pause_duration", int(share * 300e6))
        story.tick(300)
    assert "70% of the time" in story.result.finding("pfc-storm").summary and story.verdict.state == "fault"
    run_job(story, 12)
    story.tick(2 * HOUR)
    run_job(story, None)
    story.xid()
    story.tick()
    story.reboot()
    story.tick()
    story.server.nics[0].pfc = ()
    story.tick(5 * HOUR)
    story.server.files["/capture.json"] = json.dumps(
        {"format": 2, "hostname": "gpu-01", "complete": True, "state": encode(story.state)}
    )
    return story.server.write(tmp_path_factory.mktemp("night"))


def rules_in(ran):
    return [episode["rule"] for episode in json.loads(ran.out)["episodes"]]


def test_the_timeline_has_each_episodes_peak_and_jobs(hostcheck, night):
    assert_golden("history.txt", hostcheck("history", "--from", night).out)
    assert hostcheck("history", "--from", night, "--format", "html").out.count('href="#episode-') == 3
    assert "2 episodes ended in the last 7 days, the latest gpu-errors" in hostcheck("run", "--from", night).out
    metrics = hostcheck("run", "--from", night, "--format", "prometheus").out
    assert 'episodes_total{rule="gpu-errors"} 1' in metrics and 'episodes_total{rule="pcie-errors"} 0' in metrics


@pytest.mark.parametrize(
    ("options", "rules"),
    [
        (["--job", "12"], ["gpu-errors"]),
        (["--job", "slurm:11"], ["pfc-storm"]),
        (["--job", "1"], []),
        (["--since", "6h"], ["gpu-errors", "pfc-disabled"]),
        (["--around", "2026-09-22 14:00 UTC"], ["pfc-storm"]),
        (["--around", "2026-09-22T14:00Z", "--within", "5m"], []),
    ],
)
def test_the_options_choose_episodes(hostcheck, night, options, rules):
    assert rules_in(hostcheck("history", "--from", night, "--format", "json", *options)) == rules


@pytest.mark.parametrize("text", ["last night", "25:00", "2026-13-01", "", "12"])
def test_a_time_that_cannot_be_read_is_refused(hostcheck, night, text):
    ran = hostcheck("history", "--from", night, "--since", text)
    assert ran.status == 3 and "--since takes" in ran.err


def test_times_are_local_and_a_time_of_day_is_in_the_past(monkeypatch):
    now = 1_790_000_000  # 2026-09-21 14:13:20 UTC
    ages = {"16:13:20": 0, "17:13:20": 23 * HOUR, "yesterday 16:13:20": DAY, "2026-09-21 15:13:20": HOUR}
    ages |= {"13:13:20 UTC": HOUR, "90 min ago": 5400, "2d": 2 * DAY, f"@{now - 7}": 7, "today": 16 * HOUR + 800}
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "EET-2")
        time.tzset()
        found = {text: now - parse_time(text, now, "") for text in ages}
    time.tzset()
    assert found == ages


def test_serve_counts_each_flap_once_and_a_peak_is_shown_for_an_hour():
    story = Story()
    for cycle in range(14):
        if cycle in (0, 10):
            story.flap()
        story.tick(15, SERVE)
    assert [episode.occurrences for episode in story.episodes("rdma-link-flapping")] == [2]
    for share, severity in ((0.7, "critical"), (0.07, "critical"), (0.07, "warning")):
        story.count(1, "rx_prio3_pause_duration", int(share * 2000e6))
        assert story.tick(2000).finding("pfc-storm").severity == severity
    assert [episode.severity for episode in story.episodes("pfc-storm")] == ["critical"]


def test_a_damaged_archive_costs_neither_the_verdict_nor_the_recent_episodes(hostcheck, tmp_path, monkeypatch):
    node = Node(hostcheck, tmp_path, monkeypatch)
    node.tick("down")
    (node.state / "replay.db").write_bytes(b"rubbish" * 999)
    ran = node.tick("healthy")
    assert ran.status == 0 and "replay.db is damaged" in ran.err
    assert (node.state / "verdict").read_text().startswith("good ")
    assert [episode.rule for episode in Archive(f"{node.state}/replay.db", {}, pytest.fail).read()] == [
        "rdma-port-down"
    ]


def test_a_snapshot_takes_the_archive_and_its_mask_hides_old_pods(hostcheck, tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path))
    assert "No history has been recorded" in hostcheck("history").out
    now = round(time.time())
    episodes = [
        FLAP._replace(start=at, end=at, jobs=("pod:zebra/quokka-0",)) for at in (now - 91 * DAY, now - 89 * DAY)
    ]
    Archive(f"{tmp_path}/history.db", {}, pytest.fail).write(episodes, now - 89 * DAY)
    for options in ([], ["--mask"]):
        hostcheck("snapshot", tmp_path / "here.tar", *options)
        ran = hostcheck("history", "--from", tmp_path / "here.tar", "--format", "json")
        assert rules_in(ran) == [FLAP.rule]
        assert (b"quokka" in (tmp_path / "here.tar").read_bytes()) == (not options)


def test_the_archive_is_bounded_and_neither_jobs_nor_a_wrong_clock_empty_it(tmp_path, monkeypatch):
    monkeypatch.setattr("hostcheck.state.archive.MOST_BYTES", 5000)
    archive = Archive(f"{tmp_path}/history.db", {"board": 1}, pytest.fail)
    archive.write([FLAP._replace(start=day * DAY, end=day * DAY) for day in range(10)], 10 * DAY)
    archive.write([FLAP._replace(id=f"job {n}", scope="job", end=11 * DAY) for n in range(100)], 11 * DAY)
    assert [episode.scope for episode in archive.read()].count("node") == 10 and len(archive.read()) < 25
    archive.write([FLAP._replace(start=9999 * DAY, end=9999 * DAY)], 9999 * DAY)
    assert [episode.scope for episode in archive.read()].count("node") == 9
    assert not Archive(f"{tmp_path}/history.db", {"board": 2}, pytest.fail).read()


def test_an_archive_that_is_locked_is_left_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr("hostcheck.state.archive._LOCK_PATIENCE", 0)
    warnings = []
    archive = Archive(f"{tmp_path}/history.db", {}, warnings.append)
    archive.write([FLAP], 0)
    other = sqlite3.connect(tmp_path / "history.db")
    other.execute("BEGIN EXCLUSIVE")
    archive.write([FLAP._replace(start=5, end=5)], 5)
    other.close()
    assert archive.read() == [FLAP] and len(warnings) == 1
