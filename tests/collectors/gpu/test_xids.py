import json
from unittest.mock import Mock

import pytest
from hypothesis import given, settings

from hostcheck.collectors.gpu.xids import read_xids
from hostcheck.collectors.machine import kmsg
from hostcheck.collectors.machine.pci import NOT_GIVEN
from hostcheck.collectors.machine.tools.dmesg import KernelEvent, parse_log
from tests.gpu_texts import capture, damaged, xid_line


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (xid_line(13), KernelEvent("xid", "0000:1a:00.0", 13, 500, "Ch 00000008")),
        (
            "[Mon Jan  5 10:00:00 2026] NVRM: Xid (0000:9B:00): 79, gone",
            KernelEvent("xid", "0000:9b:00.0", 79, None, "gone"),
        ),
        (
            "h kernel: [ 7.5] NVRM: Xid (PCI:0009:01:00 GPU-I:05): 94, pid='<unknown>'",
            KernelEvent("xid", "0009:01:00.0", 94, 7.5),
        ),
    ],
)
def test_xid_spellings(line, expected):
    assert parse_log(f"[ 1.0] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, other\n{line}") == (expected,)


def test_flood_hides_no_other_xid():
    xids = parse_log(xid_line(48) + "".join(xid_line(13, uptime=600 + second) for second in range(999)))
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
    assert read_xids(capture({"/queries/kmsg.json": answer}), NOT_GIVEN).value.events == (
        KernelEvent("xid", "0000:1a:00.0", 79, 2.5, "gone"),
    )


def test_log_that_was_not_read_is_not_an_empty_one():
    assert not read_xids(capture({}), NOT_GIVEN).known
    assert read_xids(capture({"/commands/dmesg": "[ 0.0] Linux\n"}), NOT_GIVEN).value.events == ()


@settings(derandomize=True, database=None, deadline=None)
@given(damaged(xid_line(13)))
def test_damaged_line_costs_no_other(text):
    assert parse_log(f"{text}\n{xid_line(79)}")[-1].code == 79


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "<4>[ 7.5][ T123] ",
        "[Jan 5 10:00] ",
        "[  +0.000123] ",
        "[    7.500000 <    0.000100>] ",
        "kern  :err   : 2025-02-10T16:28:06,502716+00:00 ",
        "Feb  4 15:01:47 gpu-01 kernel: [ 7.5] ",
        "/var/log/kern.log.1:Feb 14 15:01:47.123456 gpu-01.example kernel: ",
        "2026-01-05T10:00:00.123456+01:00 gpu-01 kernel: ",
        "Mon 2026-01-05 10:00:00 UTC gpu-01 kernel: ",
        "[ 7.500000] gpu-01 kernel: ",
        "1767607200.123456 gpu-01 kernel: ",
        "4,1234,7500000,-;",
    ],
)
def test_every_time_format(prefix):
    assert [event.code for event in parse_log(f"{prefix}NVRM: Xid (PCI:0000:1a:00): 79, gone\r\n")] == [79]


@pytest.mark.parametrize(
    "log",
    [
        "[ 7.5] NVRM: Xid (PCI:[4242]: segfault at 0 in NVRM: Xid (PCI:0000:18:00): 79, x[55d0+1000]",
        "[ 7.5] x[4242]: segfault at 0 ip 1 sp 2 error 6 in a\n       NVRM: Xid (PCI:0000:18:00): 79, [55d0+1000]",
        "[ 7.5] x[4242]: segfault at 0 ip 1 sp 2 error 6 in a\n       [ 7.6] NVRM: Xid (PCI:0000:18:00): 79, [5+1]",
        "[ 7.5] traps: x[4242] trap invalid opcode in a\nNVRM: Xid (PCI:0000:18:00): 79, [55d0+1000]",
        '[ 7.5] audit: name="kernel: NVRM: Xid (PCI:0000:18:00): 79, "',
        "Feb 14 15:01:47 gpu-01 alice: NVRM: Xid (PCI:0000:18:00): 79, gone",
    ],
)
def test_a_name_that_a_user_chose_is_no_event(log):
    assert parse_log(log) == ()
    assert len(parse_log(f"{log}\n{xid_line(48)}")) == 1


def test_a_process_name_does_not_make_an_nvlink_error_fatal():
    (event,) = parse_log(xid_line(149, detail="pid=7, name=, Fatal XC0 , NETIR Nonfatal XC0 i0"))
    assert not event.is_fatal


def test_what_the_journal_forwards_for_a_user_is_not_the_kernels():
    assert not kmsg.is_of_a_gpu(b"14,9,1,-;NVRM: Xid (PCI:0000:1a:00): 79, [4242]: hello")
