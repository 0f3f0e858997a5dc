import pytest

from tests.golden import assert_messages
from tests.gpu_texts import QUERY, address, kfd_files, query_xml, xid_line
from tests.rules.gpu.verdicts import MI300X, on_bus, outcome, result, said

RULE = "gpu-errors"


def host(log="", **gpu):
    return {QUERY: query_xml(gpu), "/commands/dmesg": log, "/proc/uptime": "9000.0 1.0"}


@pytest.mark.parametrize(
    ("codes", "severities"),
    [
        ([48, 62, 64, 74, 79, 95, 119, 120, 140, 143], ["critical"]),
        ([63, 92, 94], ["info"]),
        ([13, 31, 43, 45, 154], []),
    ],
)
def test_xid_classes(codes, severities):
    for code in codes:
        assert [finding.severity for finding in outcome(host(xid_line(code))).findings] == severities, code


@pytest.mark.parametrize(("word", "status"), [("Fatal", 2), ("Nonfatal", 0)])
def test_newer_nvlink_xids_say_how_grave_they_are(word, status):
    assert outcome(host(xid_line(149, detail=f"NETIR {word} XC0 i0 Link 08"))).status == status


def test_ack_clears_only_earlier_xids():
    assert said(host(xid_line(48, uptime=500)), acknowledged=600) == []
    assert outcome(host(xid_line(48, uptime=500) + xid_line(48, uptime=700)), acknowledged=600).status == 2


@pytest.mark.parametrize(("code", "uptime", "status"), [(119, 500, 0), (119, 8000, 2), (48, 500, 2)])
def test_firmware_xid_lapses_once_the_gpu_has_recovered(code, uptime, status):
    assert outcome(host(xid_line(code, uptime=uptime), gpu_recovery_action="None")).status == status


def test_xid_of_a_gpu_that_is_gone():
    assert said(host(xid_line(79, gpu=4))) == [f"critical GPU {address(4)}: fell off the bus (Xid 79)"]


@pytest.mark.parametrize(
    ("gpu", "status"),
    [
        ({"ecc_errors": {"volatile": {"dram_uncorrectable": 0}, "aggregate": {"dram_uncorrectable": 5}}}, 0),
        ({"remapped_rows": {"remapped_row_pending": "Yes"}}, 1),
        ({"ecc_errors": {"volatile": {"sram_uncorrectable": 1}}}, 2),
        ({"ecc_errors": {"aggregate": {"sram_threshold_exceeded": "Yes"}}}, 2),
        ({"gpu_recovery_action": "Reset"}, 2),
        ({"gpu_reset_status": {"reset_required": "Yes"}}, 2),
    ],
)
def test_memory_and_recovery_states(gpu, status):
    assert outcome(host(**gpu)).status == status


def test_symptoms_of_one_gpu_are_one_finding_with_the_strongest_remedy():
    (finding,) = outcome(host(xid_line(48) + xid_line(63), remapped_rows={"remapped_row_failure": "Yes"})).findings
    assert (finding.what, len(finding.evidence)) == ("failed to remap a faulty memory row", 3)
    assert "secret" not in str(finding)


def test_each_source_counts_without_the_other():
    assert result(RULE, host()) == "pass"
    assert result(RULE, {QUERY: query_xml({})}) == "skipped"
    assert result(RULE, {QUERY: query_xml({"remapped_rows": {"remapped_row_failure": "Yes"}})}) == "fail"


@pytest.mark.parametrize("name", ["umc_err_count", "aca_umc"])
@pytest.mark.parametrize(
    ("counts", "status", "expected"),
    [
        ("ue: 0\nce: 90\n", 0, "pass"),
        ("ue: 0\nce: 0\nde: 1\n", 1, "fail"),
        ("ue: 2\nce: 0\n", 2, "fail"),
        ("Query currently inaccessible\n", 0, "skipped"),
    ],
)
def test_amd_ras_counts(name, counts, status, expected):
    files = on_bus(MI300X, [0]) | kfd_files([0]) | {f"/sys/bus/pci/devices/{address(0)}/ras/{name}": counts}
    assert (outcome(files).status, result(RULE, files)) == (status, expected)


@pytest.mark.parametrize(("uptime", "status"), [(5400, 2), (5399, 0)])
@pytest.mark.parametrize("code", [62, 119, 120, 143])
def test_a_firmware_xid_stands_for_an_hour(code, uptime, status):
    assert outcome(host(xid_line(code, uptime=uptime), gpu_recovery_action="None")).status == status


def test_an_ack_in_the_same_instant_clears_an_xid():
    assert said(host(xid_line(48, uptime=500)), acknowledged=500) == []


@pytest.mark.parametrize(("code", "status"), [(144, 2), (150, 2), (151, 0)])
def test_the_nvlink_xids_are_144_to_150(code, status):
    assert outcome(host(xid_line(code, detail="NETIR Fatal XC0 i0 Link 08"))).status == status


def test_the_messages():
    def amd(counts):
        return outcome(
            on_bus(MI300X, [0]) | kfd_files([0]) | {f"/sys/bus/pci/devices/{address(0)}/ras/umc_err_count": counts}
        )

    assert_messages(
        RULE,
        a_memory_error=outcome(host(xid_line(48), ecc_errors={"volatile": {"dram_uncorrectable": 2}})),
        off_the_bus=outcome(host(xid_line(79, gpu=4))),
        a_remapped_row=outcome(host(xid_line(63))),
        a_pending_repair=outcome(host(remapped_rows={"remapped_row_pending": "Yes"})),
        beyond_repair=outcome(host(remapped_rows={"remapped_row_failure": "Yes"})),
        the_driver_asks_for_a_reboot=outcome(host(gpu_recovery_action="Node Reboot")),
        amd=amd("ue: 2\nce: 0\n"),
        amd_deferred=amd("ue: 0\nce: 0\nde: 1\n"),
    )
