import json

import pytest

XID = "NVRM: Xid (PCI:0000:13:00): 79, GPU has fallen off the bus."
JOURNAL = "Jan 05 10:00:00 gpu-01 kernel: "
BOOT = [f"-- Boot {'a' * 32} --", f"{JOURNAL}Linux version 6.8.0", f"{JOURNAL}Command line: ro"]


@pytest.fixture
def report(hostcheck, tmp_path):
    def of(*lines):
        (path := tmp_path / "kernel.txt").write_text("\n".join(lines) + "\n")
        found = json.loads(hostcheck("run", "--from", str(path), "--format", "json").out)
        return [each["severity"] for each in found["findings"]], [each["why"] for each in found["input"]["unread"]]

    return of


@pytest.mark.parametrize(
    "prefix",
    [
        "[Mo Jan  5 10:00:00 2026] ",
        "[lun. janv.  5 10:00:00 2026] ",
        "[  812.000001][ T1234] ",
        "[<    0.000010>] ",
        "Mon 2026-01-05 10:00:00 +08 gpu-01 kernel: ",
        "1月 05 10:00:00 gpu-01 kernel: ",
        "Jan  5 2026 10:00:00 gpu-01 kern.warning kernel: ",
        "kern: warning: [2026-01-05T10:00:00.123456789Z]: ",
        "192.0.2.1: kern: warning: [2026-01-05T10:00:00.123456789Z]: ",
    ],
)
def test_time_formats(report, prefix):
    assert report(f"{prefix}usb 1-1: new device", prefix + XID) == (["critical"], [])


@pytest.mark.parametrize("line", [JOURNAL + XID.replace(":13:", ":xx:"), f"{JOURNAL}forwarded {XID}"])
def test_an_event_that_is_not_understood_is_reported(report, line):
    assert report(line) == ([], ["the rest of `dmesg`: 1 line with a hardware event in a form that is not known"])


def test_an_xid_before_the_last_boot_is_a_note(report):
    assert report(JOURNAL + XID, *BOOT) == (["info"], [])
    assert report(*BOOT, JOURNAL + XID) == (["critical"], [])
    assert report(JOURNAL + XID, *reversed(BOOT), f"{JOURNAL}reboot: Restarting system") == (["critical"], [])


def test_a_tree_that_is_wrapped_in_a_gpus_name_is_refused(hostcheck, tmp_path):
    (path := tmp_path / "tree.txt").write_text("-[0000:00]---01.0-[01]----00.0  NVIDIA Corpora\ntion GH100\n")
    assert "wrapped or cut within the devices' names" in " ".join(hostcheck("run", "--from", str(path)).err.split())
