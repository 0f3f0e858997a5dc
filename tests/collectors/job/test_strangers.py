"""What a user's processes can and cannot do to the reading of a host."""

import os
import threading

import pytest

from hostcheck.collectors.host import collect
from hostcheck.collectors.job import processes
from hostcheck.collectors.job.nccl import Asked
from hostcheck.collectors.job.processes import read_processes
from hostcheck.collectors.machine.pci import NOT_GIVEN
from hostcheck.collectors.sources.base import Budget
from hostcheck.collectors.sources.budgeted import CUT_OFF
from hostcheck.collectors.sources.files_only import FilesOnly
from tests.builder import gpu_server
from tests.checking import check
from tests.job_hosts import POD_UID, add_rank

LIVE = "nccl-tcp-fallback-live"
SIZES = {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2}
ALL_CAPABILITIES, DOCKERS_CAPABILITIES = "1ffffffffff", "a80425fb"


@pytest.mark.parametrize(
    ("status", "cgroup", "program", "is_daemon"),
    [
        ("Uid: 0 0 0 0", "/", None, True),
        ("Uid: 998 998 998 998", "/", None, True),
        ("Uid: 1000 1000 1000 1000", "/", None, False),
        ("Uid: 1000 0 0 0", "/", None, False),
        ("Uid: 1000 1000 1000 1000", "/system.slice/nvidia-fabricmanager.service", None, True),
        (
            "Uid: 1000 1000 1000 1000",
            "/user.slice/user@1000.service/system.slice/nvidia-fabricmanager.service",
            None,
            False,
        ),
        ("Uid: 0 0 0 0", "/slurm/uid_0/job_7", None, False),
        (f"Uid: 0 0 0 0\nNSpid: 77 1\nCapEff: {DOCKERS_CAPABILITIES}", "/docker/4f", None, False),
        (f"Uid: 0 0 0 0\nCapEff: {DOCKERS_CAPABILITIES}", f"/kubepods/pod{POD_UID}/4f", None, False),
        (f"Uid: 0 0 0 0\nCapEff: {ALL_CAPABILITIES}", f"/kubepods/pod{POD_UID}/4f", None, True),
        ("Uid: 0 0 0 0", "/user.slice/session-3.scope", "/usr/bin/sudo", False),
        ("Uid: 0 0 0 0", "/user.slice/session-3.scope", "/usr/bin/nv-fabricmanager", True),
    ],
)
def test_a_daemon_is_known_by_more_than_its_name(status, cgroup, program, is_daemon):
    server = gpu_server(1)
    server.add_process(77, "nv-fabricmanage")
    server.files |= {"/proc/77/status": f"{status}\n", "/proc/77/cgroup": f"0::{cgroup}\n"}
    server.links |= {"/proc/77/exe": program} if program else {}
    assert collect(server.capture()).processes.runs("nv-fabricmanage").value is is_daemon


@pytest.mark.parametrize("uid", [0, 1000])
def test_a_rank_does_not_hide_behind_a_daemons_name(uid):
    result = check(add_rank(gpu_server(1), 4000, SIZES, name="kubelet", uid=uid))
    assert (result.subjects(LIVE), result.report.host.processes.runs("kubelet").value) == ({"pid:4000"}, False)


@pytest.mark.parametrize(
    "variables",
    [
        {f"NCCL_{number}": 1 for number in range(300)},
        {"NCCL_IB_HCA": "x," * 3000},
        {"NCCL_CONF_FILE": "/long.conf"},
        {"LD_LIBRARY_PATH": ":".join(f"/{number}" for number in range(300))},
    ],
)
def test_a_list_past_its_cap_leaves_its_job_unchecked(variables):
    server = gpu_server(1)
    server.add_job(env=variables)
    server.files["/long.conf"] = "NCCL_DEBUG=INFO\n" * 300
    result = check(server)
    assert (result.alarms, result.results["nccl-tcp-fallback"]) == (set(), "skipped")


def test_one_users_many_settings_cut_off_only_that_users_ranks():
    server = add_rank(gpu_server(1), 9000, SIZES)
    for number in range(70):
        add_rank(server, 4000 + number, SIZES | {"NCCL_X": number}, uid=2000)
    result = check(server)
    assert result.subjects(LIVE) == {"pid:9000"}
    assert result.why_unchecked(LIVE) == {"one user has too many ranks, or too many that differ"}


def read_live(source):
    source.renew()
    return source.start(lambda: read_processes(source, NOT_GIVEN, Asked()))()


def test_a_flood_spends_the_budget_only_after_others_have_had_their_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_RANKS", Budget("ranks", 1, max_bytes=50_000))
    server = add_rank(add_rank(gpu_server(1), 9000, SIZES), 9100, SIZES)
    for number in range(20):
        add_rank(server, 4000 + number, SIZES | {"NCCL_X": "x" * 4000}, uid=2000)
    found = read_live(FilesOnly(600, root=server.write(tmp_path)))
    assert [rank.pid for rank in found.ranks][-2:] == [9000, 9100]
    assert (found.missed.why, [owner.split()[1] for owner in found.incomplete]) == (CUT_OFF, ["2000"])


def test_processes_that_hang_cost_one_thread_and_only_their_users_ranks(tmp_path):
    server = add_rank(gpu_server(1), 9000, SIZES)
    server.add_process(700, "kubelet")
    for pid in range(4000, 4005):
        add_rank(server, pid, SIZES, uid=2000)
    root, threads = server.write(tmp_path), threading.active_count()
    for pid in range(4000, 4005):
        os.unlink(f"{root}/proc/{pid}/maps")
        os.mkfifo(f"{root}/proc/{pid}/maps")
    source = FilesOnly(5, root=root)
    for _ in range(3):
        found = read_live(source)
        assert ([rank.pid for rank in found.ranks], found.runs("kubelet").value) == ([9000], True)
        assert found.missed is not None
    assert threading.active_count() <= threads + 1
    os.close(os.open(f"{root}/proc/4000/maps", os.O_WRONLY))
