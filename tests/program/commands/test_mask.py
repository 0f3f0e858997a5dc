import ipaddress
import json
import struct
import tarfile

import pytest

from hostcheck.state.encoding import encode
from tests.builder import gpu_server
from tests.checking import check, later
from tests.fleets import troubled_rack
from tests.job_hosts import put_in_pod
from tests.rules.servers import with_job
from tests.stories import Story

BOOT, UUID, SERIAL = "5d1c0f22-77e1-49b3-8c21-0a1b2c3d4e5f", "GPU-00000002-0000", b"\x52\x7e\xc1\x00\x03\xae\x6d\x94"
CONFIG = """# ask walter
[nics]
fabric = ["rocex946dae*"]
[[silence]]
rule = "pfc-disabled"
host = "falcon-*"
reason = "walter is on it"
until = 2099-01-01
[[silence]]
rule = "roce-arp-flux"
host = "osprey-*"
reason = "not this host"
"""
ORIGINALS = [
    *("falcon", "osprey", "acme", "walter", "alice", "tor-west", "heron", "cage 12", "946daec17e", "94:6d:ae"),
    *(BOOT, UUID, "1654123007781", "192.0.2.10", "172.29.", "ffff:ac1d:", "2001:0db8:0077"),
]


def private_server():
    server = gpu_server(4, "falcon-07.acme.example")
    server.boot_id, server.has_tool_texts = BOOT, True
    for number, nic in enumerate(server.nics):
        nic.name, nic.netdev, nic.switch = f"rocex946daec17e5{number}", f"enx946daec17e5{number}", f"tor-west{number}"
        nic.address = f"172.29.{max(number, 1)}.{number + 10}/24"  # the first two share a subnet
    server.nics[2].pfc = ()
    server.nccl_conf |= {"NCCL_IB_ADDR_RANGE": "172.29.0.0/22", "NCCL_DEBUG_FILE": "/scratch/alice/falcon-07.log"}
    variables = {"HOME": "/home/alice", "MASTER_ADDR": "osprey-01", "CUDA_VISIBLE_DEVICES": f"{UUID},0,1,3"}
    server.add_job(env=variables | {"LD_LIBRARY_PATH": "/home/alice/lib"}, uses_rdma=False)
    server.files["/home/alice/.nccl.conf"] = "NCCL_IB_HCA=^rocex946daec17e53\nNCCL_IB_DISABLE=1\n"
    files = server.tree().files
    config = bytearray(server.nics[0].pci.config())
    struct.pack_into("<I", config, 0x148, 0x200 << 20 | 0x000F)
    struct.pack_into("<I8s", config, 0x200, 0x10003, SERIAL)
    port = f"{server.nics[0].pci.folder}/infiniband/{server.nics[0].name}/ports/1"
    lldp = f"lldp.{server.nics[0].netdev}"
    server.files |= {
        f"{server.nics[0].pci.folder}/config": bytes(config),
        f"{port}/gids/4": ipaddress.ip_address("2001:db8:77::5").exploded,
        "/proc/sys/kernel/hostname": server.hostname,
        "/etc/hostcheck/config.toml": CONFIG,
        "/commands/dmesg": "Dec 25 10:00:00 heron kernel: NVRM: Xid (PCI:0000:04:00): 13, Graphics Exception\n",
        "/commands/nvidia-smi_-q_-x": files["/commands/nvidia-smi_-q_-x"].replace(
            b"<uuid>", b"<serial>1654123007781</serial><uuid>"
        ),
        "/commands/lldpctl_-f_keyvalue": files["/commands/lldpctl_-f_keyvalue"].decode()
        + f"{lldp}.chassis.mac=94:6d:ae:00:00:01\n{lldp}.port.descr=cage 12\n",
    }
    flapped = later(server)
    flapped.nics[1].counters["link_downed"] = flapped.nics[1].counters["link_down_events_phy"] = 5
    flapped.nics[1].switch = "heron"
    state = encode(check(flapped, since=server).state)
    server.uptime += 120
    server.files["/capture.json"] = json.dumps({"format": 1, "complete": True, "state": state})
    return server


def contents(archive):
    with tarfile.open(archive) as members:
        return b"\n".join(
            f"{each.name} {each.linkname} ".encode() + (members.extractfile(each).read() if each.isfile() else b"")
            for each in members
        )


def verdicts(hostcheck, capture):
    report = json.loads(hostcheck("run", "--from", capture, "--format", "json").out)
    found = [
        (group, each["rule"], each["severity"], sorted(name for name in each["subjects"] if "rocex" not in name))
        for group in ("findings", "silenced")
        for each in report[group]
    ]
    return sorted(found), [(each["rule"], each["result"]) for each in report["checks"]], report["nccl"]["transport"]


def test_no_original_is_left_and_the_findings_stay(tmp_path, hostcheck):
    capture, plain, masked = private_server().write(tmp_path / "host"), tmp_path / "plain.tar", tmp_path / "masked.tar"
    hostcheck("snapshot", plain, "--from", capture)
    ran = hostcheck("snapshot", masked, "--from", capture, "--mask-key", "test")
    assert "changed" not in ran.err
    originals = [*(each.encode() for each in ORIGINALS), SERIAL]
    before, after = contents(plain), contents(masked)
    assert [each for each in originals if each not in before] == []
    assert [each for each in originals if each.lower() in after.lower()] == []
    found = verdicts(hostcheck, masked)
    assert found == verdicts(hostcheck, capture)
    assert {each[:2] for each in found[0]} >= {
        ("findings", "roce-arp-flux"),
        ("findings", "rdma-link-flapping"),
        ("findings", "nccl-tcp-fallback-live"),
        ("silenced", "pfc-disabled"),
    }


def test_free_text_keeps_only_harmless_words(tmp_path, hostcheck):
    server = gpu_server(2)
    variables = {
        "LD_LIBRARY_PATH": "/data/quokka/lib:/usr/local/cuda-12.8/lib64",
        "NCCL_DEBUG_FILE": "/scratch/Überbank/mem@link.so/%h.log",
        "NCCL_TOPO_FILE": "https://wombat:4471@[::1]/topo?id=990017",
        "NCCL_ALGO": "Ring",
        "NCCL_NET_PLUGIN": "numbat7",
    }
    server.add_job(env=variables, uses_rdma=False)
    put_in_pod(server, 5000, name="dingo_bilby")
    server.files["/proc/5100/comm"] = "potoroo\n"
    server.files["/commands/dmesg"] = "/srv/galah/kern.log:[1.000000] NVRM: Xid (PCI:0000:04:00): 13, Exception\n"
    server.files["/queries/kmsg.json"] = None
    fields = ["chassis.ifalias=echidna", "port.ifname=to cassowary", "port.ifalias=for dugong", "port.local=emu 1"]
    server.files["/commands/lldpctl_-f_keyvalue"] = "".join(f"lldp.rail0.{field}\n" for field in fields)
    capture, plain, masked = server.write(tmp_path / "host"), tmp_path / "plain.tar", tmp_path / "masked.tar"
    hostcheck("snapshot", plain, "--from", capture)
    assert "changed" not in hostcheck("snapshot", masked, "--from", capture, "--mask-key", "test").err
    private = "quokka Überbank mem@link wombat:4471 id=990017 numbat dingo bilby potoroo galah echidna cassowary dugong"
    before, after = contents(plain), contents(masked)
    assert [word for word in private.split() if word.encode() not in before or word.encode() in after] == []
    assert b":/usr/local/cuda-12.8/lib64" in after and b"NCCL_ALGO=Ring" in after


def test_the_state_loses_names_that_the_host_no_longer_shows(tmp_path, hostcheck):
    server = private_server()
    server.files["/capture.json"] = server.files["/capture.json"].replace("went down", "to quokka-3 went down")
    hostcheck("snapshot", tmp_path / "masked.tar", "--from", server.write(tmp_path / "host"), "--mask")
    assert "quokka" in server.files["/capture.json"] and b"quokka" not in contents(tmp_path / "masked.tar")
    assert "-3 went down" in hostcheck("run", "--from", tmp_path / "masked.tar", "--only", "rdma-link-flapping").out


def test_episodes_lose_their_pods_and_keep_their_meaning(tmp_path, hostcheck):
    story = Story(put_in_pod(with_job(gpu_server(2)), 5000, 5100, name="dingo_bilby"))
    story.xid()
    story.tick()
    story.reboot()
    story.tick()
    server = gpu_server(2)
    server.files["/proc/stat"] = story.server.files["/proc/stat"]
    server.files["/capture.json"] = json.dumps({"format": 2, "complete": True, "state": encode(story.state)})
    capture, masked = server.write(tmp_path / "host"), tmp_path / "masked.tar"
    hostcheck("snapshot", masked, "--from", capture, "--mask")
    before, after = (
        json.loads(hostcheck("history", "--from", each, "--format", "json").out) for each in (capture, masked)
    )
    assert "bilby" in str(before) and b"bilby" not in contents(masked)
    assert [each["summary"] for each in after["episodes"]] == [each["summary"] for each in before["episodes"]]


@pytest.mark.parametrize("name", ["gpu", "node0", "nvidia", "sys", "10.0.0.1", "ib"])
def test_a_host_named_like_a_kernel_word_is_still_read(name, tmp_path, hostcheck):
    capture = gpu_server(2, name).write(tmp_path / "host")
    hostcheck("snapshot", tmp_path / "masked.tar", "--from", capture, "--mask")
    assert verdicts(hostcheck, tmp_path / "masked.tar") == verdicts(hostcheck, capture)


@pytest.mark.parametrize("has_tool", [True, False])
def test_versions_that_look_like_addresses_stay(has_tool, tmp_path, hostcheck):
    server = gpu_server(2)
    for gpu in server.gpus:
        gpu.vbios = "96.00.74.00.A1"
    server.files["/sys/module/mlx5_core/version"] = "1.10.3.229"
    if not has_tool:
        server.files["/commands/nvidia-smi_-q_-x"] = None
    hostcheck("snapshot", tmp_path / "masked.tar", "--from", server.write(tmp_path / "host"), "--mask")
    facts = json.loads(hostcheck("run", "--from", tmp_path / "masked.tar", "--format", "json").out)["inventory"][
        "facts"
    ]
    assert (facts["gpu_firmware"], facts["nic_driver"]) == ("96.00.74.00.A1", "1.10.3.229")


def test_a_result_that_masking_changes_is_named(tmp_path, hostcheck):
    server = gpu_server(2, "eno1")
    server.nccl_conf["NCCL_SOCKET_IFNAME"] = "eno1"
    ran = hostcheck("snapshot", tmp_path / "masked.tar", "--from", server.write(tmp_path / "host"), "--mask")
    assert "masking changed the result of nccl-socket-interface" in ran.err


def test_each_mask_is_new_unless_a_key_is_given(tmp_path, hostcheck):
    capture = gpu_server(2).write(tmp_path / "host")
    for name in ("one.tar", "two.tar"):
        hostcheck("snapshot", tmp_path / name, "--from", capture, "--mask")
    assert b"gpu-01" not in contents(tmp_path / "one.tar") != contents(tmp_path / "two.tar")
    assert hostcheck("snapshot", tmp_path / "three.tar", "--from", capture, "--mask-key", "").status == 3


def test_hosts_masked_with_one_key_can_be_compared(tmp_path, hostcheck):
    (tmp_path / "rack").mkdir()
    for number, server in enumerate(troubled_rack()[1:4]):
        capture = server.write(tmp_path / server.hostname)
        hostcheck("snapshot", tmp_path / f"rack/{number}.tar", "--from", capture, "--mask-key", "test")
    report = json.loads(hostcheck("compare", tmp_path / "rack", "--format", "json").out)
    rules = [each["rule"] for each in report["findings"]]
    assert rules == ["fleet-drift", "fleet-drift", "rail-miscabled", "roce-mtu"]
