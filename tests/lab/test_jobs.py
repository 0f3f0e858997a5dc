import json
import re

import pytest

from tests.lab.guest import RAIL0, RAIL1, RESTORE_RAILS, check_of, findings

LIVE = "nccl-tcp-fallback-live"
POD_NETWORK = """ip netns add pod; ip link add host0 up mtu 65000 type veth peer pod0 mtu 65000 netns pod
ip address add 203.0.113.1/28 dev host0; ip -n pod address add 203.0.113.2/28 dev pod0; ip -n pod link set pod0 up"""
# Lets each rail take packets from the other, though both addresses are the guest's own.
ACROSS_THE_HUB = "sysctl -q net.ipv4.conf.all.accept_local={}"


def step(report, name):
    return next(each for each in report["nccl"]["steps"] if each["name"] == name)


def ranks_of(report):
    return {pid: job["transport"] for job in report["jobs"] for pid in job["pids"]}


def start_sink(guest, address, port, prefix=""):
    """At one end of a link to the network namespace `pod`. Gives a rank's option to send to it."""
    guest.stage(POD_NETWORK, "ip link delete host0; ip netns delete pod")
    log = guest.run("mktemp").out.strip()
    guest.start(f"exec {prefix} python3 /mnt/inside/sink.py {address} {port}", log)
    guest.wait_for(f"[ -s {log} ]")
    return f"send={address}:{int(guest.run(f'cat {log}').out)}"


def test_queue_pairs_are_listed_by_the_thread_that_made_them(guest):
    pid = guest.start_rank("tcp", "rdma")
    theirs = [row for row in json.loads(guest.run("rdma -j resource show qp").out) if row["type"] == "RC"]
    (thread,) = {row["pid"] for row in theirs}
    assert thread != pid
    assert guest.facts("processes")["processes"]["queue_pairs"] == [{"device": RAIL0.name, "thread": thread}]


def test_a_retitled_rank_on_tcp_in_its_own_network_is_caught_with_the_figure_of_ss(guest):
    guest.add_gpu()
    guest.start("exec perl -e '$0 = q(a daemon); sleep'")  # with no NCCL, its blanked variables do not matter
    pid = guest.start_rank("retitled", start_sink(guest, "203.0.113.1", 0), prefix="ip netns exec pod")
    guest.wait_for("ip netns exec pod ss -Htn | grep -qE '^ESTAB +0 +0 '")
    shown = guest.run("ip netns exec pod ss -Htine").out
    moved = sum(map(int, re.findall(r"bytes_(?:acked|received):(\d+)", shown)))
    report = guest.report()
    (job,) = report["jobs"]
    assert (job["id"], job["pids"], job["transport"], job["tcp_bytes"]) == (f"pid:{pid}", [pid], "socket", moved)
    (finding,) = findings(report, LIVE)
    assert "moved 1.2 GB over TCP on pod0" in finding["summary"] and "reason" not in check_of(report, LIVE)


def test_a_rank_on_soft_roce_beside_bulk_tcp_to_a_fixed_port_is_not_caught(guest):
    guest.add_gpu()
    # Soft-RoCE works only in the first network namespace, so the object store is the one in the pod's.
    to_the_store = start_sink(guest, "203.0.113.2", 9000, prefix="ip netns exec pod")
    write = f"ib_write_bw -d {RAIL0.name} -x 1 -F -p 19000 -D 600 -t 1"
    guest.start(f"exec {write}")
    guest.wait_for("ss -ltn | grep :19000")
    packets = f"cat /sys/class/infiniband/{RAIL0.name}/ports/1/hw_counters/sent_pkts"
    before = int(guest.run(packets).out)
    pid = guest.start_rank(to_the_store, f"run={write.replace(' ', ',')},127.0.0.1")
    guest.wait_for(f"[ $({packets}) -gt {before + 1000} ]")
    assert int(re.search(r"bytes_acked:(\d+)", guest.run("ss -Hti dport 9000").out)[1]) > 1 << 30
    report = guest.report()
    assert ranks_of(report) == {pid: "rdma"} and check_of(report, LIVE)["result"] == "pass"


def test_watch_agrees_with_ib_write_bw_and_needs_no_root(guest):
    guest.configure('[nics]\nfabric = ["rxe*"]\n')
    guest.stage(ACROSS_THE_HUB.format(1), ACROSS_THE_HUB.format(0))
    plain = "setpriv --reuid plain --regid plain --init-groups env HOME=/home/plain"
    own_rank = guest.start_rank("tcp", prefix=plain)
    guest.start(f"exec {plain} hostcheck watch --interval 2 --format json", log := guest.run("mktemp").out.strip())
    write = "ib_write_bw -x 1 -F -p 19000 -n 300 -t 2 --report_gbits"
    guest.start(f"exec {write} -d {RAIL1.name}")
    guest.wait_for(f"[ -s {log} ] && ss -ltn | grep :19000")
    printed = guest.run(f"{write} -d {RAIL0.name} 127.0.0.1").out
    guest.run(f"lines=$(wc -l <{log}); until [ $(wc -l <{log}) -gt $((lines + 1)) ]; do sleep 0.3; done")
    lines = [json.loads(line) for line in guest.run(f"cat {log}").out.split("\n")[:-1]]
    assert [(job["id"], job["tcp_gbps"]) for job in lines[-1]["jobs"]] == [(f"pid:{own_rank}", 0)]
    size, count, _, gbps, _ = next(row for row in map(str.split, printed.splitlines()) if row[:1] == ["65536"])
    print(f"Gb/s by ib_write_bw {gbps}, by watch {[line['rails'][0]['sent_gbps'] for line in lines]}")
    # Emulation spoils perftest's clock, so its bytes are held against watch's rates times their intervals.
    for rail, way in enumerate(("sent_gbps", "received_gbps")):
        seen = sum(line["rails"][rail][way] * line["seconds"] for line in lines) * 1e9 / 8
        print(f"{way}: {seen / (int(size) * int(count)):.3f} of ib_write_bw's bytes")
        assert seen == pytest.approx(int(size) * int(count), rel=0.15)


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
