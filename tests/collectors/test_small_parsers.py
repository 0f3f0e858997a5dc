"""QoS texts, config space, settings and lists: right on real forms, and never a traceback on others."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.fact import Known
from hostcheck.collectors.job.name_lists import parse_name_list
from hostcheck.collectors.job.nccl_settings import parse_conf, parse_integer
from hostcheck.collectors.machine.cpu_lists import parse_list
from hostcheck.collectors.machine.pci_config import PciConfig, parse_config
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.tools import dcb, ethtool, mlnx_qos, nicctl
from hostcheck.collectors.ranges import write_ranges
from tests.builder import Device, gpu_server
from tests.places import SHARED

SAMPLES = SHARED / "samples/roce"
PARSERS = {
    "mlnx_qos": mlnx_qos.parse_mlnx_qos,
    "dcb-pfc": dcb.parse_dcb_pfc,
    "dcb-app": dcb.parse_dcb_app,
    "ethtool-a": ethtool.parse_pause,
    "ethtool-S": ethtool.parse_statistics,
    "nicctl-qos": nicctl.parse_nicctl_qos,
    "nicctl-dcqcn": nicctl.parse_nicctl_dcqcn,
}
_SERVER = gpu_server(1)
_SERVER.has_tool_texts = True
WORDS = [
    *b"".join(content for path, content in _SERVER.tree().files.items() if "_rail0" in path).decode().splitlines(),
    *("dscp-prio", "AF31:3", "prio-pfc", "3:on", "Status : Enabled", "PFC priority bitmap : 0x8"),
]


@pytest.mark.parametrize("path", [path for kind in PARSERS for path in sorted(SAMPLES.glob(f"{kind}--*"))], ids=str)
def test_real_outputs_parse(path):
    parsed = Known(path.read_text(), "").map(PARSERS[path.name.partition("--")[0]])
    assert parsed.known != ("unsupported" in path.name)


def test_dscp_names_are_numbers():
    table = dcb.parse_dcb_app(
        "ethtype-prio 0x8906:3\ndscp-prio default:0 AF31:3 CS6:7 EF:5 33:4\ndgram-port-prio 4791:3"
    )
    assert table["apps"] == [[5, 0, 0], [5, 3, 26], [5, 7, 48], [5, 5, 46], [5, 4, 33], [3, 3, 4791]]


@pytest.mark.parametrize("parse", PARSERS.values(), ids=PARSERS)
@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=8)))
def test_any_text_parses_or_is_unknown(parse, lines):
    fact = Known("\n".join(lines), "text").map(parse)
    assert fact.known or fact.why == "not in the expected form"


@given(st.integers(0, 0x7F), st.booleans(), st.sampled_from([128, 256, 512, 4096]))
def test_config_space_gives_back_what_was_put_in(acs, ats, payload):
    space = Device("", "", 0x0604, 0x1000, 1, 0, acs=acs, ats=ats, payload=payload).config()
    assert parse_config(space, "config") == PciConfig(payload, acs, ats)


@given(
    st.dictionaries(st.sampled_from([0x34, 0x40, 0x41, 0x100, 0x102, 0x103, 0x14A, 0x14B]), st.integers(0, 255)),
    st.integers(0, 5000),
)
def test_damaged_config_space_always_ends(changes, length):
    space = bytearray(Device("", "", 0x0604, 0x1000, 1, 0).config())
    for offset, value in changes.items():
        space[offset] = value
    fact = Known(bytes(space[:length]), "config").map(lambda data: parse_config(data, "config"))
    assert fact.why or fact.value.max_payload >= 128


@pytest.mark.parametrize(
    ("text", "number"),
    [("true", 0), ('"1"', 0), ("08", 0), ("010", 8), ("1 # note", 1), (" -0x10", -16), ("", 7), ("9" * 40, 7)],
)
def test_integers_are_read_as_c_reads_them(text, number):
    assert parse_integer(text, 7) == number


@given(st.text("NC_=#^,:1 \r\n\ufeffé"))
def test_any_setting_can_be_read(text):
    assert all(f"{each.name}={each.value}" in text for each in parse_conf(text, "file"))
    assert all(name and name in text for name, _ in parse_name_list(text).entries)
    assert isinstance(parse_integer(text, 0), int)


@given(st.sets(st.integers(0, 300)))
def test_cpu_lists_survive_a_round_trip(numbers):
    assert parse_list(write_ranges(numbers)) == tuple(sorted(numbers))


def test_names_fold():
    names = ["gpu-203", "gpu-017", "gpu-018", "login", "0000:18:00.0", "0000:18:00.1"]
    assert fold(names) == "0000:18:00.0, 0000:18:00.1, gpu-[017-018,203], login"
    assert fold(f"port 0000:{bus}:00.0" for bus in ("1b", "0f", "10", "11")) == "port 0000:[0f,10,11,1b]:00.0"
