import json

from tests.lab.guest import RAIL0, RESTORE_RAILS, check_of, findings

LIVE = "nccl-tcp-fallback-live"


def step(report, name):
    return next(each for each in report["nccl"]["steps"] if each["name"] == name)


def test_a_rank_with_queue_pairs_is_told_from_one_with_only_tcp(guest):
    guest.add_gpu()
    guest.configure("thresholds.job_startup_seconds = 0")
    on_rdma, on_tcp = guest.start_rank("tcp", "rdma"), guest.start_rank("tcp")
    theirs = [row for row in json.loads(guest.run("rdma -j resource show qp").out) if row["type"] == "RC"]
    (thread,) = {row["pid"] for row in theirs}
    assert thread != on_rdma
    ours = guest.facts("processes")["processes"]["queue_pairs"]
    assert ours == [{"device": RAIL0.name, "thread": thread}] * len(theirs)
    assert [finding["subjects"] for finding in findings(guest.report(), LIVE)] == [[f"pid:{on_tcp}"]]


def test_a_blanked_environment_matters_only_in_a_process_with_nccl(guest):
    guest.add_gpu()
    guest.start("exec perl -e '$0 = q(a daemon); sleep'")
    guest.wait_for("pgrep -f '^a daemon'")
    assert check_of(guest.report(), LIVE)["result"] == "not-applicable"
    guest.start_rank("tcp", "retitled")
    check = check_of(guest.report(), LIVE)
    assert check["result"] == "skipped" and "overwritten" in check["reason"]


def test_pid_sees_a_mount_namespace_that_hides_the_verbs_nodes(guest):
    guest.add_gpu()
    hide = """unshare --mount sh -ec 'mount -t tmpfs none /dev/infiniband; exec "$@"' -"""
    free, confined = guest.start_rank(), guest.start_rank(prefix=hide)
    assert guest.run(f"nsenter --target {confined} --mount ibv_devinfo", check=False).status != 0
    assert guest.report(f"nccl --pid {free}")["nccl"]["transport"] == "rdma"
    report = guest.report(f"nccl --pid {confined}")
    assert report["nccl"]["transport"] == "socket"
    assert "/dev/infiniband" in json.dumps(findings(report, "nccl-tcp-fallback"))


def test_nccl_sees_a_cgroup_that_forbids_the_verbs_nodes(guest):
    confined = "systemd-run --quiet --wait --pipe --collect --property DevicePolicy=closed"
    assert guest.run(f"{confined} ibv_devinfo", check=False).status != 0
    ran = guest.run(f"{confined} hostcheck nccl --format json", check=False)
    assert json.loads(ran.out)["nccl"]["transport"] == "socket"


def test_pid_sees_the_interfaces_of_another_network_namespace(guest):
    pid = guest.start_rank(prefix="unshare --net")
    inside = f"nsenter --target {pid} --net ip"
    guest.run(f"{inside} link add pod0 up type veth peer pod1; {inside} link set pod1 up")
    guest.run(f"{inside} address add 203.0.113.7/28 dev pod0")
    assert step(guest.report(f"nccl --pid {pid}"), "bootstrap")["reason"].startswith("pod0 (203.0.113.7/28)")


def test_root_in_a_user_namespace_is_held_to_the_memlock_limit(guest):
    register = (
        "from pyverbs import device, mr, pd; "
        f"domain = pd.PD(device.Context(name='{RAIL0.name}')); mr.MR(domain, 1 << 20, 0)"
    )
    for prefix, is_held in (("", False), ("unshare --map-root-user", True)):
        limited = f"prlimit --memlock=65536 {prefix}"
        assert bool(guest.run(f'{limited} python3 -c "{register}"', check=False).status) == is_held
        report = guest.report(f"nccl --pid {guest.start_rank(prefix=limited)}")
        assert bool(findings(report, "rdma-memlock-low")) == is_held


def test_no_module_is_loaded_for_a_rank_on_a_host_without_rdma(guest):
    unload = "unload() { for each in $(ls /sys/module/$1/holders); do unload $each; done; rmmod $1; }"
    guest.defer(RESTORE_RAILS)
    guest.run("rdma link delete rxe0; rdma link delete rxe1; udevadm settle")
    guest.wait_for(f"{unload}; unload ib_core; [ ! -e /sys/module/ib_core ]", timeout=60)
    guest.start_rank("tcp")
    before = guest.run("ls /sys/module").out
    assert guest.report()["nccl"]["transport"] == "socket"
    assert guest.run("ls /sys/module").out == before
