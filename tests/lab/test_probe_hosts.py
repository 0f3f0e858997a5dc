"""`probe --hosts` over a routed fabric of four Soft-RoCE hosts, whose switches are staged to do wrong."""

import json

import pytest

PROBE = "NCCL_IB_TC=106 hostcheck probe --hosts 'h[1-4]' --seconds 6"
PROBE_PROCESSES = "pgrep -f 'probe [-]-agent|probe.verbs.worke[r]'"
QUEUE_PAIRS = "rdma res show qp | grep -E 'type (RC|UD)'"


@pytest.fixture(autouse=True)
def _fabric(guest):
    guest.stage("bash -e /mnt/inside/fabric.sh up", "bash /mnt/inside/fabric.sh down")
    guest.configure("thresholds.bandwidth_share = 0.0001")  # The ports are shaped to a few Mb/s of their 10 Gb/s.


def probe(guest, options=""):
    ran = guest.run(f"{PROBE} {options} --format json", check=False, timeout=900)
    assert ran.out, ran.err
    guest.run(f"! {PROBE_PROCESSES} && ! {QUEUE_PAIRS}")
    return json.loads(ran.out)


def alarms(report):
    return sorted((each["rule"], *each["subjects"]) for each in report["findings"] if each["severity"] != "info")


def on_switch(guest, switch, *rules):
    chain = f"chain forward {{ type filter hook forward priority 0; {'; '.join(rules)}; }}"
    guest.run(f"ip netns exec {switch} nft 'table ip staged {{ {chain}; }}'")


def test_a_healthy_fabric_is_quiet_and_an_incast_tells_which_rail_marks(guest):
    red = "red limit 4m min 20k max 60k avpkt 4200 burst 8 bandwidth 6mbit probability 1 ecn nodrop"
    guest.run(f"for host in 1 2 3 4; do tc -n leaf0 qdisc add dev p${{host}}r0 parent 1:1 {red}; done")
    report = probe(guest, "--incast")
    assert {(path["lost"], path["largest"], *path["classes"]) for path in report["probe"]["paths"]} <= {
        (0, 4096, 106),
        (0, 4096, 106, 107),
    }
    # Payload and headers together fill the 6 Mb/s. A wrong unit or count would be off by a factor of two or more.
    assert all(0.004 < nic["sent_gbps"] < 0.007 for nic in report["probe"]["nics"])
    verdicts = {(incast["target"]["nic"][-1], incast["verdict"]) for incast in report["probe"]["incasts"]}
    assert verdicts == {("0", "marks"), ("1", "no-marks")}
    assert alarms(report) == [
        ("fabric-congestion-control", "h1", "h2", "h3", "h4", "rxe1_1", "rxe2_1", "rxe3_1", "rxe4_1")
    ]


def test_faults_of_four_switch_ports_are_each_named_with_their_host_and_rail(guest):
    on_switch(guest, "leaf0", "oifname p1r0 ip dscp set 0", "iifname p2r0 ip ecn set not-ect")
    guest.run("ip -n leaf1 link set p3r1 mtu 1500")
    guest.run("tc -n leaf0 qdisc change dev p4r0 root handle 1: tbf rate 1500kbit burst 9k limit 4m")
    assert alarms(probe(guest)) == [
        ("fabric-dscp-rewritten", "h1", "rxe1_0"),
        ("fabric-ecn-cleared", "h2", "rxe2_0"),
        ("fabric-mtu", "h3", "rxe3_1"),
        ("rdma-bandwidth-low", "h4", "rxe4_0"),
    ]


def test_a_cable_in_the_wrong_leaf(guest):
    guest.run("""ip -n leaf0 link set p2r0 netns leaf1; ip -n leaf1 link set p2r0 up
        ip -n leaf1 address add 198.18.2.1/24 dev p2r0
        tc -n leaf1 qdisc add dev p2r0 root handle 1: tbf rate 6mbit burst 9k limit 4m
        ip -n spine0 route add 198.18.2.0/24 via 203.0.113.4; ip -n spine1 route add 198.18.2.0/24 via 203.0.113.6""")
    assert alarms(probe(guest)) == [("fabric-wrong-leaf", "h2", "rxe2_0")]


def test_a_spine_that_drops_blames_no_host(guest):
    on_switch(guest, "spine1", "drop")
    (finding,) = probe(guest)["findings"]
    assert finding["id"].startswith("fabric-packet-loss/flows@rxe") and {"h1", "rxe1_0"} <= set(finding["subjects"])


def test_busy_nics_are_refused_and_nothing_is_left_running_after_a_kill(guest):
    pid = guest.start(f"exec env {PROBE} --seconds 120", "/tmp/probe.log")
    guest.wait_for("rdma res show qp | grep 'type RC state RTS'", timeout=600)
    second = guest.run(PROBE, check=False)
    assert second.status == 3 and "has queue pairs on rxe" in second.err
    guest.run(f"kill -KILL {pid}")
    guest.wait_for(f"! {PROBE_PROCESSES} && ! {QUEUE_PAIRS}", timeout=30)
