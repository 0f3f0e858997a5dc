"""What `make fuzz` feeds. Each takes any bytes, and raises only on a bug."""

import contextlib
import io
import struct

from hostcheck.checking import judge
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Cause, Known
from hostcheck.collectors.gpu.tools.nvidia_matrix import MATRIX
from hostcheck.collectors.gpu.tools.nvidia_query_text import QUERY_TEXT
from hostcheck.collectors.gpu.tools.rocm_smi import CONCISE
from hostcheck.collectors.host import collect
from hostcheck.collectors.inputs.paste import load_paste
from hostcheck.collectors.machine.pci_config import parse_config
from hostcheck.collectors.machine.tools.collect_env import COLLECT_ENV
from hostcheck.collectors.machine.tools.dmesg import DMESG
from hostcheck.collectors.machine.tools.dmesg_json import DMESG_JSON
from hostcheck.collectors.machine.tools.lspci_tree import LSPCI_TREE
from hostcheck.collectors.nic.link_records import reading_of
from hostcheck.collectors.nic.lldp_frame import parse_frame
from hostcheck.collectors.nic.module_memory import decode_module
from hostcheck.collectors.nic.queries import dcb, ethtool, queue_pairs
from hostcheck.collectors.nic.tools.ethtool_module import parse_module
from hostcheck.collectors.nic.tools.ibdev2netdev import IBDEV2NETDEV
from hostcheck.collectors.nic.tools.lldpctl import LLDPCTL, parse_lldp
from hostcheck.collectors.nic.tools.mlxlink import parse_mlxlink
from hostcheck.collectors.nic.tools.rdma_tools import IBSTATUS, RDMA_LINK_JSON
from hostcheck.collectors.sources import netlink
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.xml import parse_xml
from hostcheck.outputs.commands import topo
from hostcheck.outputs.report import json, text
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from tests import dumps, links
from tests.builder import Device
from tests.collectors import tool_texts
from tests.fuzz.dumps import DUMP_SEEDS
from tests.fuzz.job_logs import LOG_SEEDS, job_log


def pasted_text(data):
    """Through every text parser, the rules and the outputs."""
    try:
        tree = load_paste(io.BytesIO(data), "paste")
    except InputError:
        return
    report = judge(collect(Capture(tree, "paste")), Policy(), History())
    assert not [gap for check in report.outcome.checks for gap in check.unchecked if gap.why == Cause.BUG.value]
    assert json.render(report) and topo.as_json(report)
    assert text.render(report, Screen()).replace("\n", "").isprintable()


def bug_report(data):
    """With its own seed, since a mix with other texts seldom keeps its sections."""
    pasted_text(b"Start of NVIDIA bug report log file\n" + data.removeprefix(b"Start of NVIDIA bug report log file"))


def parsers(data):
    """Each with no paste around it, as a capture's file is read. They may only reject a text."""
    text = data.decode(errors="replace")
    for tool in (LSPCI_TREE, MATRIX, IBSTATUS, RDMA_LINK_JSON, DMESG, DMESG_JSON, COLLECT_ENV, IBDEV2NETDEV, CONCISE):
        with contextlib.suppress(ValueError):
            tool.parse(text)
    try:
        xml = QUERY_TEXT.parse(text)
    except ValueError:
        return
    assert parse_xml(xml).findall("gpu")


def config_space(data):
    for space in (data, data.ljust(4096, b"\0")):
        fact = Known(space, "config").map(lambda space: parse_config(space, "config"))
        assert fact.why or 128 <= fact.value.max_payload <= 16384


def netlink_messages(data):
    decoders = (
        netlink.split_messages,
        dcb.decode,
        lambda payload: list(queue_pairs.decode(payload)),
        lambda payload: ethtool.decode_statistics(payload, payload[4:]),
    )
    for decode in decoders:
        with contextlib.suppress(OSError):
            Known(data, "netlink").map(decode)


def lldp_frames(data):
    try:
        text = parse_frame(data, "rail0").text
    except ValueError:
        return
    assert all(line.startswith("lldp.rail0.") and line.isprintable() for line in text.splitlines())
    assert parse_lldp(text) == parse_lldp(LLDPCTL.keep(text)) and parse_lldp(text).keys() <= {"rail0"}


def modules(data):
    """As a module's memory, of which every page is the same, and as ethtool's and mlxlink's text."""
    page, text = data.ljust(256, b"\0"), data.decode(errors="replace")
    with contextlib.suppress(OSError):
        reading_of(decode_module(lambda _, offset, length: page[offset : offset + length]))
    for parse in (parse_module, parse_mlxlink):
        with contextlib.suppress(ValueError):
            reading = reading_of(parse(text))
            assert all(gauge.limits[0] < gauge.limits[1] for gauge in reading[1:4] if gauge.limits)


def _nest(kind, *attributes):
    return netlink.pack_attribute(kind, b"".join(attributes))


_TEXTS = [value.encode() for name, value in vars(tool_texts).items() if name.isupper() and isinstance(value, str)]
_SYSLOG = "Jan  5 10:00:00 gpu-01 kernel: [  812.000001] NVRM: Xid (PCI:0000:13:00): 62, halted"
_DCB = (
    bytes(4)
    + _nest(13, _nest(2, bytes(136)), _nest(3, _nest(1, b"\5\3\x1a\0")), _nest(10, bytes(44)))
    + _nest(14, b"\1")
)
_QUEUE_PAIRS = _nest(2, b"rxe0\0") + _nest(19, _nest(20, _nest(26, b"\2"), _nest(28, b"\7\0\0\0")))
_MODULES = [each.encode() for each in (links.module_text(), links.mlxlink_text(), links.mlxlink_json())]
SEEDS = {
    lldp_frames: [links.frame(apps=links.ROCE_ON_3), links.frame(more=links.tlv(4, b"uplink"))],
    modules: [*_MODULES, *(bytes(links.module_memory(channels=count)[0]) for count in (4, 8))],
    pasted_text: [*_TEXTS, *_MODULES, b"\n".join(_TEXTS[:4])],
    parsers: _TEXTS,
    bug_report: [tool_texts.BUG_REPORT.replace("SYSLOG", _SYSLOG).encode()],
    job_log: [*LOG_SEEDS, dumps.Recorder(0, 2).call().waits().as_pickle()],
    **DUMP_SEEDS,
    config_space: [Device("", "", 0x0604, 0x1000, 1, 0, acs=0x1D).config()],
    netlink_messages: [_DCB, _QUEUE_PAIRS, struct.pack("=IHHII", 16 + len(_DCB), 78, 0, 1, 0) + _DCB],
}
