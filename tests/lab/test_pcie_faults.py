import re
import time

from hostcheck.rules.history import MIN_BASELINE_AGE
from tests.lab.guest import GPU0, GPU1, RAIL0, RAIL1, RESTORE_RAILS, ROOT_PORT, findings

DEVICES = "/sys/bus/pci/devices"
SET_ACS = f"setpci -s {ROOT_PORT} ECAP_ACS+6.w"


def test_the_acs_word_agrees_with_lspci_before_and_after_setpci(guest):
    guest.defer(f"{SET_ACS}={guest.run(SET_ACS).out}")
    for word in (0x1D, 0):
        guest.run(f"{SET_ACS}={word:x}")
        flags = re.search(r"ACSCtl:\s+(.*)", guest.run(f"lspci -vv -s {ROOT_PORT}").out)[1].split()
        theirs = sum(flag.endswith("+") << bit for bit, flag in enumerate(flags))
        assert guest.facts("pci")["pci"][ROOT_PORT]["config"]["acs_control"] == theirs == word


def test_acs_on_a_switch_port_is_a_note_in_a_guest_and_a_warning_on_metal(guest):
    """QEMU's switch ports have no ACS, so the GPU's shows the root port's live config space."""
    guest.add_gpu()
    port = f"{DEVICES}/0000:42:00.0/config"
    guest.stage(f"mount --bind {DEVICES}/{ROOT_PORT}/config {port}", f"umount {port}")
    assert [finding["severity"] for finding in findings(guest.report(), "pcie-acs-redirect")] == ["info"]

    guest.cover("/proc/cpuinfo", "flags : fpu")
    (finding,) = findings(guest.report(), "pcie-acs-redirect")
    assert finding["severity"] == "warning" and {"0000:42:00.0", GPU0, RAIL0.name} <= set(finding["subjects"])

    guest.stage(finding["commands"][0].replace("0000:42:00.0", ROOT_PORT), f"{SET_ACS}={guest.run(SET_ACS).out}")
    assert not findings(guest.report(), "pcie-acs-redirect")


def test_injected_aer_errors_are_caught(guest):
    def bad_tlps():
        return int(guest.run(f"grep BadTLP {DEVICES}/{RAIL0.bdf}/aer_dev_correctable").out.split()[1])

    guest.add_gpu()
    guest.configure("thresholds.pcie_correctable_per_minute = 0")
    assert not findings(guest.report(), "pcie-errors")
    before, began = bad_tlps(), time.monotonic()
    error = "struct.pack('BBBIIIIIII', 0x44, 0, 0, 0, 0x40, 0, 0, 0, 0, 0)"  # struct aer_error_inj, for a bad TLP
    guest.run(f'modprobe aer_inject; python3 -c "import struct, os; os.write(1, {error})" >/dev/aer_inject')
    guest.wait_for(f"grep -qx 'BadTLP {before + 1}' {DEVICES}/{RAIL0.bdf}/aer_dev_correctable")
    time.sleep(max(0, began + MIN_BASELINE_AGE - time.monotonic()))
    (finding,) = findings(guest.report(), "pcie-errors")
    assert RAIL0.bdf in finding["subjects"] and "BadTLP rose by 1 " in finding["evidence"][0]


def test_a_removed_nic_is_missing_until_it_is_back(guest):
    guest.add_gpu(GPU0)
    guest.add_gpu(GPU1)
    assert not findings(guest.report(), "device-missing")
    bring_back = f"echo 1 >/sys/bus/pci/rescan; {RESTORE_RAILS}"
    guest.stage(f"echo 1 >{DEVICES}/{RAIL1.bdf}/remove", bring_back)
    report = guest.report()
    alarms = [finding for finding in report["findings"] if finding["severity"] != "info"]
    assert [each["rule"] for each in alarms] == ["device-missing"], alarms
    assert alarms[0]["subjects"][:2] == [RAIL1.name, RAIL1.bdf]
    guest.run(bring_back)
    assert not findings(guest.report(), "device-missing")


def test_an_xid_in_the_kernel_log_is_caught(guest):
    guest.add_gpu()
    guest.log(f"NVRM: Xid (PCI:{GPU0[:-2]}): 48, pid=1, name=secret, An uncorrectable error")
    stamp = float(re.search(r"\[ *([\d.]+)\] NVRM: Xid .*: 48,", guest.run("dmesg").out)[1])
    (finding,) = findings(guest.report(), "gpu-errors")
    assert finding["severity"] == "critical" and finding["subjects"] == [GPU0]
    assert finding["evidence"] == [f"kernel log: Xid 48 at {stamp:.0f} s after boot: An uncorrectable error"]
