import json
from unittest.mock import Mock

import pytest
from hypothesis import given, settings

from hostcheck.collectors.gpu import kmsg
from hostcheck.collectors.gpu.tools.dmesg import Xid, parse_xids
from hostcheck.collectors.gpu.xids import read_xids
from hostcheck.collectors.machine.pci import NOT_GIVEN
from tests.gpu_texts import capture, damaged, xid_line


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (xid_line(13), Xid(13, "0000:1a:00", 500, "Ch 00000008")),
        ("[Mon Jan  5 10:00:00 2026] NVRM: Xid (0000:9B:00): 79, gone", Xid(79, "0000:9b:00", None, "gone")),
        ("h kernel: [ 7.5] NVRM: Xid (PCI:0009:01:00 GPU-I:05): 94, pid='<unknown>'", Xid(94, "0009:01:00", 7.5)),
    ],
)
def test_xid_spellings(line, expected):
    assert parse_xids(f"[ 1.0] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, other\n{line}") == (expected,)


def test_flood_hides_no_other_xid():
    xids = parse_xids(xid_line(48) + "".join(xid_line(13, uptime=600 + second) for second in range(999)))
    assert (xids[0].code, xids[-1].uptime, len(xids)) == (48, 1598, 21)


def test_ring_buffer_is_read_past_an_overrun_and_keeps_no_names(monkeypatch):
    records = [
        b"6,1,1000,-;eth0: up\n",
        BrokenPipeError(),
        b"12,9,2500000,-,caller=T1;NVRM: Xid (PCI:0000:1a:00): 79, pid=7, name=secret, gone\n SUBSYSTEM=pci\n",
        BlockingIOError(),
    ]
    monkeypatch.setattr(kmsg, "os", Mock(O_RDONLY=0, O_NONBLOCK=1, read=Mock(side_effect=records)))
    answer = json.dumps(kmsg.ask())
    assert "secret" not in answer
    assert read_xids(capture({"/queries/kmsg.json": answer}), NOT_GIVEN).value == (Xid(79, "0000:1a:00", 2.5, "gone"),)


def test_log_that_was_not_read_is_not_an_empty_one():
    assert not read_xids(capture({}), NOT_GIVEN).known
    assert read_xids(capture({"/commands/dmesg": "[ 0.0] Linux\n"}), NOT_GIVEN).value == ()


@settings(derandomize=True, database=None, deadline=None)
@given(damaged(xid_line(13)))
def test_damaged_line_costs_no_other(text):
    assert parse_xids(f"{text}\n{xid_line(79)}")[-1].code == 79
