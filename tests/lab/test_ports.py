import ipaddress
import json
import re

import pytest

from hostcheck.collectors.nic.queries.verbs import LIMITS
from tests.lab.guest import RAIL0, RAIL1, check_of, findings

PYVERBS = "/usr/lib/python3/dist-packages/pyverbs"


def ask_ethtool(guest, question):
    program = "import json, sys, hostcheck.collectors.nic.queries.ethtool as e; print(json.dumps(e.ask(*sys.argv[1:])))"
    return json.loads(guest.run(f"/opt/hostcheck/bin/python -c '{program}' {question} {RAIL0.netdev}").out)


def gids_of(port):
    return {
        int(index): (ipaddress.IPv6Address(bytes.fromhex(gid["address"])), gid["type"])
        for index, gid in port["gids"].items()
    }


@pytest.mark.parametrize("hidden", ["/usr/bin/ibv_devinfo", PYVERBS], ids=["by pyverbs", "without pyverbs"])
def test_ports_agree_with_ibv_devinfo(guest, hidden):
    guest.stage(f"ip link set {RAIL1.netdev} mtu 2200")
    hide = f"mount --bind {'/srv' if hidden == PYVERBS else '/dev/null'} {hidden}"
    facts = guest.facts("rdma", "active_mtus", prefix=f"""unshare --mount sh -ec '{hide}; exec "$@"' -""")
    texts = {text.split()[0]: text for text in guest.run("ibv_devinfo -v").out.split("hca_id:")[1:]}
    assert {device["name"]: device["bdf"] for device in facts["rdma"]} == {
        rail.name: rail.bdf for rail in (RAIL0, RAIL1)
    }
    verbs = facts["active_mtus"]
    assert verbs["is_listed"] == {RAIL0.name: True, RAIL1.name: True}
    assert sorted(device["ports"]["1"]["mtu"] for device in verbs["devices"].values()) == [2048, 4096]
    for device in facts["rdma"]:
        (port,), text = device["ports"], texts[device["name"]]
        fields = dict(re.findall(r"^\s+(\w+):\s+(\S+)", text, re.MULTILINE))
        assert (fields["port"], fields["state"]) == (str(port["number"]), f"PORT_{port['state']}")
        assert fields["link_layer"] == port["link_layer"]
        assert float(fields["active_speed"]) * int(fields["active_width"][:-1]) == port["gbps"]
        described = verbs["devices"][device["name"]]
        assert described["ports"]["1"] == {
            "state": port["state"],
            "lanes": int(fields["active_width"][:-1]),
            "lane_gbps": float(fields["active_speed"]),
            "mtu": int(fields["active_mtu"]),
            "max_mtu": int(fields["max_mtu"]),
        }
        assert described["limits"] == {name: int(fields[name], 0) for name in LIMITS}
        listed = re.findall(r"GID\[ *(\d+)\]:\s+(\S+), (.*)", text)
        assert len(listed) >= 2
        assert gids_of(port) == {int(index): (ipaddress.IPv6Address(gid), kind) for index, gid, kind in listed}


@pytest.mark.parametrize("asker", ["pyverbs", "ibv_devinfo -v"])
def test_a_provider_that_does_not_load_is_caught_through_verbs(guest, asker):
    """The provider's file keeps its name, so only libibverbs can tell."""
    guest.add_gpu()
    if asker != "pyverbs":
        guest.stage(f"mount --bind /srv {PYVERBS}", f"umount {PYVERBS}")
    healthy = guest.report("nccl")
    assert healthy["nccl"]["transport"] == "rdma"
    guest.cover(guest.run("realpath /usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav*.so").out.strip(), "no library")
    report = guest.report("nccl")
    (finding,) = findings(report, "nccl-tcp-fallback")
    assert (report["nccl"]["transport"], finding["severity"]) == ("socket", "critical")
    assert finding["evidence"][0] == f"{asker} does not list rxe[0-1], which sysfs has"
    assert any(line.startswith("libibverbs: Warning: couldn't load driver") for line in finding["evidence"])


def test_the_drivers_version_agrees_with_modinfo(guest):
    ours = [device["driver_version"] for device in guest.facts("rdma")["rdma"]]
    inbox, versioned = (guest.run(f"modinfo --field version {name}").out.strip() for name in ("e1000e", "vmxnet3"))
    assert (inbox, bool(versioned)) == ("", True)
    assert ours == [{"unknown": "not present"}, versioned]


def test_a_containers_gid_is_not_tied_to_the_host_interface_of_the_same_name(guest):
    guest.stage("ip netns add pod", "ip netns delete pod")
    guest.defer("for name in net1 " + RAIL1.netdev + "; do ip -n pod link delete $name; done")
    for name, address in (("net1", "192.0.2.8"), (RAIL1.netdev, "192.0.2.9")):
        guest.run(f"ip link add link {RAIL0.netdev} name temporary netns pod type macvlan")
        guest.run(f"ip -n pod link set temporary name {name} up; ip -n pod address add {address}/24 dev {name}")
        guest.wait_for(f"ibv_devinfo -v -d {RAIL0.name} | grep -F {address}")
    (port,) = guest.facts("rdma")["rdma"][0]["ports"]
    owners = {gid["address"][-8:]: gid["netdev"] for gid in port["gids"].values()}
    assert [owners[f"c00002{last:02x}"] for last in (1, 8, 9)] == [RAIL0.netdev, None, None]


def test_counters_agree_with_ethtool_and_rdma(guest):
    def by_ethtool():
        rows = re.findall(r"^ +(\S+): (\d+)$", guest.run(f"ethtool -S {RAIL0.netdev}").out, re.MULTILINE)
        return {name: int(count) for name, count in rows}

    pingpong = f"ibv_rc_pingpong -d {RAIL0.name} -g 1 -e -n 20"
    guest.start(pingpong)
    guest.wait_for("ss -Hltn sport = 18515 | grep -q .")
    guest.run(f"{pingpong} 127.0.0.1")
    # Every counter, since the few that hostcheck keeps are all zero on an emulated NIC.
    before = by_ethtool()
    ours = ask_ethtool(guest, "statistics")
    after = by_ethtool()
    assert ours.keys() == before.keys() and ours["tx_packets"] > 0
    assert all(before[name] <= count <= after[name] for name, count in ours.items())

    counters = guest.facts("counters")["counters"]
    assert counters["netdevs"][RAIL0.netdev]["rx_crc_errors"] == after["rx_crc_errors"]
    port = counters["ports"][f"{RAIL0.name}/1"]
    (theirs,) = json.loads(guest.run(f"rdma -j statistic show link {RAIL0.name}/1").out)
    assert port["sent_pkts"] >= 40 and port == {name: theirs[name] for name in port}


def test_pause_agrees_with_ethtool(guest):
    def by_ethtool():
        # Not its JSON, where ethtool 6.1 prints true for every setting.
        state = dict(re.findall(r"^(\w+):\s+(on|off)$", guest.run(f"ethtool -a {RAIL0.netdev}").out, re.MULTILINE))
        return tuple(state[name] == "on" for name in ("RX", "TX", "Autonegotiate"))

    qos = guest.facts("qos")["qos"]
    assert tuple(qos[RAIL0.netdev]["pause"].values()) == by_ethtool()
    assert "not supported" in guest.run(f"ethtool -a {RAIL1.netdev}", check=False).err
    assert qos[RAIL1.netdev]["pause"] == {"unknown": "operation not supported"}

    # A link that comes up negotiates both directions on again.
    guest.stage(f"ip link set {RAIL0.netdev} down")
    guest.stage(f"ethtool -A {RAIL0.netdev} autoneg off rx on tx off", f"ethtool -A {RAIL0.netdev} autoneg on")
    ours = ask_ethtool(guest, "pause")
    assert (ours["rx"], ours["tx"], ours["autoneg"]) == by_ethtool() == (True, False, False)


def test_a_nic_without_dcb_is_skipped(guest):
    assert "not supported" in guest.run(f"dcb pfc show dev {RAIL0.netdev}", check=False).err
    check = check_of(guest.report("qos"), "pfc-disabled")
    assert check["result"] == "skipped" and "no DCB" in check["reason"]
    assert {RAIL0.name, RAIL1.name} <= set(check["unchecked"])
