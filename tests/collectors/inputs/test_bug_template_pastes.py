"""The outputs that bug templates ask for, from the paste to the report."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.gpu.tools.rocm_smi import CONCISE
from hostcheck.collectors.machine import kmsg
from hostcheck.collectors.machine.tools.collect_env import COLLECT_ENV
from hostcheck.collectors.machine.tools.dmesg import parse_log
from hostcheck.collectors.machine.tools.dmesg_json import DMESG_JSON
from hostcheck.collectors.nic.tools.ibdev2netdev import IBDEV2NETDEV
from tests.collectors import tool_texts as texts
from tests.collectors.tool_texts import damaged, seeded
from tests.gpu_texts import topo_matrix

RULE = "=" * 30
VLLM = f"""\
{RULE}
        System Info
{RULE}
OS                           : Ubuntu 24.04.2 LTS (x86_64)
PyTorch version              : 2.7.0+cu126
Python platform              : Linux-6.8.0-60-generic-x86_64-with-glibc2.39
GPU models and configuration :
GPU 0: NVIDIA H100 80GB HBM3
GPU 1: NVIDIA H100 80GB HBM3

Nvidia driver version        : 570.133.20
vLLM Version                 : 0.9.1
vLLM Build Flags:
  CUDA Archs: Not Set; ROCm: Disabled
GPU Topology:
  {topo_matrix(2, lambda a, b: 18, nics=["mlx5_0", "mlx5_1"])}

{RULE}
     Environment Variables
{RULE}
LD_LIBRARY_PATH=/srv/quokka/lib
NCCL_NET=Socket
"""
AMD = "[  900.500000] amdgpu 0000:68:00.0: amdgpu: "
NEEDS_RESET = "NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)"


@pytest.fixture
def report(hostcheck, tmp_path):
    def of(text):
        (tmp_path / "paste.txt").write_text(text)
        return json.loads(hostcheck("run", "--from", tmp_path / "paste.txt", "--format", "json").out)

    return of


def alarms(report):
    return [(each["severity"], *each["subjects"]) for each in report["findings"] if each["severity"] != "info"]


def test_pytorchs_report_gives_the_gpus_and_the_releases(report):
    found = report(texts.COLLECT_ENV)
    assert [gpu["model"] for gpu in found["gpus"]] == ["NVIDIA H100 80GB HBM3"] * 2
    assert found["versions"] == {"nccl": "2.26.2", "nvidia-driver": "570.133.20", "kernel": "6.8.0-60-generic"}
    assert (found["input"]["unread"], found["coverage"], alarms(found)) == ([], "partial", [])


def test_vllms_report_gives_the_topology_and_the_variables_too(report):
    found = report(VLLM)
    assert [(gpu["model"][:11], gpu["nic"]) for gpu in found["gpus"]] == [("NVIDIA H100", f"mlx5_{n}") for n in (0, 1)]
    assert found["input"]["unread"] == []
    assert "nccl-tcp-fallback" in [each["rule"] for each in found["findings"]]
    assert alarms(report(VLLM.replace("=Socket", "=IB"))) == []


def test_a_variable_in_a_later_remark_was_not_set():
    parsed = COLLECT_ENV.parse(f"{VLLM}\nI also tried\n\nNCCL_P2P_DISABLE=1\n")
    assert parsed.variables == {"NCCL_NET": "Socket"}
    assert "quokka" not in COLLECT_ENV.keep(VLLM)


def test_the_reports_of_two_hosts_are_refused():
    with pytest.raises(ValueError, match="differ in the NVIDIA driver"):
        COLLECT_ENV.parse(texts.COLLECT_ENV + texts.COLLECT_ENV.replace("570.133.20", "550.54.15"))


def test_an_ipoib_interface_that_is_down_says_nothing_of_its_port():
    devices = IBDEV2NETDEV.parse(texts.IBDEV2NETDEV + "mlx5_0 port 1 ==> ens1np0.100 (Down)\n")
    ports = [(port.netdev, port.state.or_none()) for device in devices for port in device.ports]
    assert ports == [("ens1np0", "ACTIVE"), ("ens2np0", "DOWN"), ("ib0", None), ("ib1", "INIT")]
    assert (devices[3].bdf, devices[3].firmware.value) == ("0000:4b:00.0", "28.41.1000")


@pytest.mark.parametrize(("link", "expected"), [("Up", []), ("Down", [("critical", "mlx5_1", "GPU1")])])
def test_ibdev2netdev_shows_a_rail_that_is_down(report, link, expected):
    ports = f"mlx5_0 port 1 ==> ens1np0 (Up)\nmlx5_1 port 1 ==> ens2np0 ({link})\n"
    assert alarms(report(topo_matrix(2, nics=["mlx5_0", "mlx5_1"]) + ports)) == expected


def test_plain_rocm_smi_counts_a_partitioned_gpu_once(report):
    found = report(texts.ROCM_PLAIN)
    assert ([gpu["index"] for gpu in found["gpus"]], found["input"]["unread"]) == ([0, 2], [])


def test_dmesg_as_json_gives_its_events(report):
    assert sorted(alarms(report(texts.DMESG_JSON))) == [("critical", "0000:13:00.0"), ("critical", "0000:68:00.0")]


@seeded
@given(st.text(max_size=20))
def test_a_json_record_stays_one_line(name):
    log = DMESG_JSON.parse(json.dumps({"dmesg": [{"time": 1, "msg": f"audit: {name}\n{texts.XID}"}]}))
    assert len(log.splitlines()) == 1 and parse_log(log) == ()


@pytest.mark.parametrize(
    ("message", "severity"),
    [
        ("{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!", "critical"),
        ("{3}socket: 4, die: 1, 2 new uncorrectable hardware errors detected in umc block", "critical"),
        ("GPU reset(2) failed", "critical"),
        ("GPU reset(1) succeeded!", "warning"),
        ("0 uncorrectable hardware errors detected in total in umc block", None),
        ("3 correctable hardware errors detected in umc block", None),
    ],
)
def test_amdgpus_faults(report, message, severity):
    found = report(AMD + message)
    assert (alarms(found), found["input"]["unread"]) == ([(severity, "0000:68:00.0")] if severity else [], [])


def test_the_resets_that_follow_one_gpus_fault_are_no_findings(report):
    log = f"{AMD}1 uncorrectable hardware errors detected in gfx block\n{AMD.replace('68', '9e')}GPU reset begin!"
    assert alarms(report(log)) == [("critical", "0000:68:00.0")]


def test_a_required_reset_gives_way_to_an_xid_that_names_the_gpu(report):
    assert alarms(report(f"[  901.000000] {NEEDS_RESET}")) == [("critical",)]
    xid = "[  900.000000] NVRM: Xid (PCI:0000:13:00): 119, Timeout"
    assert alarms(report(f"{xid}\n[  901.000000] {NEEDS_RESET}")) == [("critical", "0000:13:00.0")]
    assert not kmsg.is_of_a_gpu(f"4,1,901000000,-;{NEEDS_RESET}".encode())


@pytest.mark.parametrize(("amd_device", "count"), [("rsmi0", 2), ("card1", 1)])
def test_hwloc_shows_the_gpus_of_both_vendors_but_no_plain_display(report, amd_device, count):
    cards = [("01", "0302 [10de:20b5]", "cuda0"), ("02", "0300 [1002:744c]", amd_device)]
    devices = "".join(
        f'<object type="PCIDev" pci_busid="0000:{bus}:00.0" pci_type="{kind} [0000:0000] 00">'
        f'<object type="OSDev" name="{name}"/></object>'
        for bus, kind, name in cards
    )
    xml = f'<topology version="2.0"><object type="Bridge" bridge_pci="0000:[00-02]">{devices}</object></topology>'
    assert len(report(xml)["gpus"]) == count


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        (COLLECT_ENV, VLLM),
        (IBDEV2NETDEV, texts.IBDEV2NETDEV),
        (CONCISE, texts.ROCM_PLAIN),
        (DMESG_JSON, texts.DMESG_JSON),
    ],
    ids=["collect_env", "ibdev2netdev", "rocm-smi", "dmesg -J"],
)
@seeded
@given(data=st.data())
def test_a_damaged_text_is_refused_or_reads_the_same_from_a_snapshot(tool, text, data):
    broken = data.draw(damaged(text))
    with contextlib.suppress(ValueError):
        assert tool.parse(broken) == tool.parse((tool.keep or str)(broken))
