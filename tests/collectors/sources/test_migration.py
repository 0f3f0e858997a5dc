"""Captures of format 1, and snapshots whose filters kept fewer names than today's do."""

import json
from pathlib import Path

import pytest

from hostcheck.collectors.fact import Cause
from hostcheck.collectors.host import collect
from hostcheck.collectors.inputs.opening import open_capture
from hostcheck.collectors.job import process
from hostcheck.collectors.job.activity import read_mapped
from hostcheck.collectors.nic import counter_names
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.manifest import FORMAT
from hostcheck.collectors.sources.trees import MemoryTree
from tests.builder import gpu_server
from tests.job_hosts import without_bytes

STORED = Path(__file__).parents[2] / "stored"
FIRST, SECOND = (str(STORED / name / "snapshot.tar.xz") for name in ("format-1", "format-1-40b4cd7"))


def old_snapshot(files, **manifest):
    tree = MemoryTree()
    manifest = {"format": 1, "listings": {"/proc": ["7"]}, **manifest}
    for path, text in (files | {"/capture.json": json.dumps(manifest)}).items():
        tree.add_file(path, text.encode())
    return Capture(tree, "old")


def test_the_first_releases_memory_map_has_libraries_and_unknown_pools():
    mapped = read_mapped(old_snapshot({"/proc/7/maps": "/opt/libnccl.so.2\n/lib/libibverbs.so.1\n"}), 7).value
    assert mapped.libraries == ("/opt/libnccl.so.2", "/lib/libibverbs.so.1")
    assert mapped.pools.cause is Cause.NOT_CAPTURED


def test_a_later_releases_memory_map_has_its_pools():
    assert read_mapped(open_capture(SECOND), 5000).value.pools.value == {"/dev/shm/nccl-5000Qx (deleted)"}


def test_a_process_whose_environment_needed_root_has_a_map_that_needs_root():
    capture = old_snapshot({}, misses={"read /proc/7/environ": "needs root"})
    assert read_mapped(capture, 7).cause is Cause.NEEDS_ROOT


def test_each_rank_is_found_in_its_own_part_of_the_tcp_table():
    server = gpu_server(3)
    server.add_job(uses_rdma=False)
    server.files["/proc/5100/net/tcp"] = ""
    peers = collect(without_bytes(server).capture()).sockets.has_remote_peer
    assert {pid: peer.value for pid, peer in peers.items()} == {5000: True, 5100: False, 5200: True}


def test_links_that_the_first_release_did_not_read_are_unchecked(hostcheck):
    report = json.loads(hostcheck("run", "--from", FIRST, "--format", "json").out)
    assert {check["rule"]: check["result"] for check in report["checks"]}["rdma-link-marginal"] == "skipped"


@pytest.mark.parametrize(
    ("path", "missing"), [(FIRST, {"HSA_NO_SCRATCH_RECLAIM", "NEW_*"}), (SECOND, {"NEW_*"})], ids=["first", "second"]
)
def test_a_stored_snapshot_tells_which_names_it_left_out(path, missing):
    capture = open_capture(path)
    names = ["RANK", "NCCL_*", "NCCL_IB_HCA", "HSA_NO_SCRATCH_RECLAIM", "NEW_*"]
    assert (capture.manifest.format, capture.not_recorded("variables", names)) == (FORMAT, missing)
    assert capture.not_recorded("a new kind", ["name"]) == {"name"}


@pytest.fixture
def captures(hostcheck, tmp_path, monkeypatch):
    """A whole capture, its snapshot, and a copy of that which a release with wider filters has made."""
    server = gpu_server(2)
    server.add_job()
    paths = [server.write(tmp_path / "host"), str(tmp_path / "snapshot.tar"), str(tmp_path / "copy.tar")]
    hostcheck("snapshot", paths[1], "--from", paths[0])
    monkeypatch.setattr(process, "_KEPT_PATTERNS", process._KEPT_PATTERNS | {"NEW_*"})
    monkeypatch.setitem(counter_names.HARDWARE_BY_DRIVER["mlx5"], "new_counter", "ack_timeouts")
    hostcheck("snapshot", paths[2], "--from", paths[1])
    return [collect(open_capture(path)) for path in paths]


def test_what_a_later_release_adds_to_a_filter_is_unknown_in_a_snapshot_and_absent_in_a_whole_capture(captures):
    whole, *snapshots = captures
    assert whole.processes.ranks[0].process.variable("NEW_SETTING").absent
    assert "new_counter" not in whole.counters.ports["mlx5_0", 1]
    for host in snapshots:
        rank = host.processes.ranks[0].process
        assert rank.variable("NEW_SETTING").cause is Cause.NOT_CAPTURED
        assert (rank.variable("RANK").value, rank.variable("NCCL_IB_HCA").absent) == ("0", True)
        assert host.counters.ports["mlx5_0", 1]["new_counter"].cause is Cause.NOT_CAPTURED
