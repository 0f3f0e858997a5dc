"""`probe` drives the real ib_write_bw over Soft-RoCE."""

import pytest

from tests.lab.guest import RAIL0, RAIL1, findings

# CPU 0 is the node of that rail.
BY_HAND = f"taskset -c 0 ib_write_bw -d {RAIL0.name} -x 1 -q 4 -D 8 -F --report_gbits -p 19000"
NOTHING_LEFT = "! pgrep -x ib_write_bw && ! rdma res show qp | grep 'type RC'"


@pytest.fixture(autouse=True)
def _rails(guest):
    guest.configure('[nics]\nfabric = ["rxe*"]\n')


def by_hand(guest):
    guest.start(f"exec {BY_HAND}")
    guest.wait_for("ss -ltn | grep :19000")
    printed = guest.run(f"{BY_HAND} 127.0.0.1").out
    guest.wait_for("! pgrep -x ib_write_bw")
    row = next(row for row in map(str.split, printed.splitlines()) if row[:1] == ["65536"])
    # The average has two decimals, and is 0.00 if emulation spoils perftest's clock. It counts for 4 of the 8 s.
    return float(row[3]) or int(row[1]) * 65536 * 8 / 4e9


def listen(guest, options=""):
    # Debian's perftest cannot keep to one address. The guest has no outside network.
    guest.start(f"exec hostcheck probe --listen 0.0.0.0 {options}", "/tmp/listener.log")
    guest.wait_for("ss -ltn | grep :18514")


def probe(guest, options=""):
    report = guest.report(f"probe --nic {RAIL0.name} --seconds 8 {options}")
    guest.run(NOTHING_LEFT)
    guest.wait_for("! pgrep -x hostcheck")
    (rail,) = report["probe"]["rails"]
    assert "-x 1 " in rail["command"] and bool(findings(report, "rdma-bandwidth-low")) == (rail["share"] < 0.9)
    return rail["gbps"]


def test_it_agrees_with_perftest_run_by_hand_in_loopback_and_with_a_peer(guest):
    before = by_hand(guest)
    looped = probe(guest)
    listen(guest)
    to_peer = probe(guest, f"--peer {RAIL0.address}")
    after = by_hand(guest)
    print(f"Gb/s by hand {before} and {after}, in loopback {looped}, with a peer {to_peer}")
    # Emulation's speed drifts twofold on a shared machine. A wrong unit or column is off by a factor of 8 or more.
    for gbps in (looped, to_peer):
        assert min(before, after) / 3 <= gbps <= max(before, after) * 3


def test_rails_on_subnets_with_no_way_between_them(guest):
    listen(guest, f"--nic {RAIL1.name}")
    guest.configure(f'[nics]\nfabric = ["{RAIL0.name}"]\n')
    report = guest.report(f"probe --peer {RAIL0.address}")
    print(report["probe"])
    assert [finding["subjects"][0] for finding in findings(report, "roce-rail-unreachable")] == [RAIL0.name]
    guest.run(NOTHING_LEFT)


def test_it_refuses_while_a_process_holds_a_queue_pair(guest):
    pid = guest.start(f"exec ibv_rc_pingpong -d {RAIL0.name} -g 1")
    guest.wait_for(f"rdma res show qp | grep 'pid {pid}'")
    ran = guest.run("hostcheck probe", check=False)
    assert ran.status == 3 and f"pid {pid} has queue pairs on {RAIL0.name}" in ran.err
