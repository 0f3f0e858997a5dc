import contextlib
import io

import pytest
from hypothesis import given

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.inputs import paste
from hostcheck.collectors.machine.tools.dmesg import DMESG, EARLIER_BOOTS
from hostcheck.collectors.sources.account import read_account
from hostcheck.collectors.sources.capture import Capture
from tests.collectors.tool_texts import BUG_REPORT, IBSTAT, damaged, seeded

RING = "[  900.000000] usb 1-1: new device"
LOADED = "Mar  2 08:00:04 gpu-01 kernel: [    4.000000] NVRM: loading NVIDIA UNIX x86_64 Kernel Module\n"


def opened(text):
    return Capture(paste.load_paste(io.BytesIO(text.encode()), "report"), "report")


def xid(code, uptime=None, day="Mar  2 09:00:00"):
    stamp = "" if uptime is None else f"[{uptime:12.6f}] "
    return (f"{day} gpu-01 kernel: " if day else "") + f"{stamp}NVRM: Xid (PCI:0000:13:00): {code}, Ch 1\n"


def test_a_report_gives_its_host_and_its_outputs():
    capture = opened(f"$ cat report\n{BUG_REPORT}{IBSTAT}")
    assert capture.stored_commands() == ["dmesg", "ibstat", "lspci_-tv", "nvidia-smi_-q_-x"]
    assert capture.hostname().value == "gpu-01"
    assert capture.text("/proc/driver/nvidia/version").value.startswith("NVRM version")
    assert not capture.listing("/proc").known
    assert not read_account(capture).is_partial


@pytest.mark.parametrize(
    ("search", "ring", "now", "earlier"),
    [
        (xid(79, 500) + LOADED + xid(62, 100), RING, [62], [79]),
        (xid(79, 500) + xid(62, 100) + xid(45, 800), xid(45, 800, day=""), [62, 45], [79]),
        (xid(79) + LOADED.replace("[    4.000000] ", "") + xid(62), RING, [62], [79]),
        (LOADED + xid(79, 500), "[    0.000000] Linux version 6.8", [], [79]),
        (
            f"{xid(79, 500, 'Mar  1 07:00:00')}  journalctl -b -0:\n{xid(62)}{xid(45)}"
            f"  journalctl -b -1:\n{xid(79, day='Mar  1 07:00:00')}"
            f"  journalctl -b -2:\n{xid(48, day='Feb 27 07:00:00')}",
            xid(45, 800, day=""),
            [62, 45],
            [48, 79],
        ),
        ("  journalctl -b -0:\nMar  2 09:00:00 gpu-01 eve[7]: " + xid(79, day=""), RING, [], []),
    ],
    ids=["ring overrun", "uptime falls", "no uptimes", "ring whole", "journals", "a user's line"],
)
def test_each_xid_counts_once_and_for_its_own_boot(search, ring, now, earlier):
    capture = opened(BUG_REPORT.replace("SYSLOG", search).replace(RING, ring))
    assert [[event.code for event in capture.stored(log).assuming(())] for log in (DMESG, EARLIER_BOOTS)] == [
        now,
        earlier,
    ]


def test_a_damaged_section_costs_only_itself():
    capture = opened(BUG_REPORT.replace("\\-00.2", "+-00.2"))
    assert capture.stored_commands() == ["dmesg", "nvidia-smi_-q_-x"]
    assert "lspci -tv" in read_account(capture).unread[0].why


def test_a_report_that_breaks_off_says_where():
    account = read_account(opened(BUG_REPORT[: BUG_REPORT.index("======")]))
    assert [each.excerpt for each in account.unread] == ["/usr/bin/nvidia-smi --query"]


def test_two_reports_are_refused():
    with pytest.raises(InputError, match="several bug reports"):
        opened(BUG_REPORT * 2)


def test_a_report_may_be_larger_than_another_text_up_to_its_own_limit(monkeypatch):
    monkeypatch.setattr(paste, "MAX_PASTE_BYTES", 400)
    assert opened(BUG_REPORT).stored_commands() == ["dmesg", "lspci_-tv", "nvidia-smi_-q_-x"]
    monkeypatch.setattr(paste, "MAX_BUG_REPORT_BYTES", 2000)
    with pytest.raises(InputError, match="limit for a bug report"):
        opened(BUG_REPORT)


@seeded
@given(damaged(BUG_REPORT.replace("SYSLOG", LOADED + xid(62, 100))))
def test_a_damaged_report_gives_an_account_or_an_input_error(text):
    with contextlib.suppress(InputError):
        assert read_account(opened(text)).read


def test_a_report_without_its_start_says_so():
    tail = BUG_REPORT[BUG_REPORT.index("*** /etc/issue") :]
    assert [each.why for each in paste.read_paste(io.BytesIO(tail.encode()), "report").unread] == [
        "the start of the bug report, which is missing"
    ]
