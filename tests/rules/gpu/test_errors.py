import pytest

from hostcheck.collectors.host import collect
from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.gpu_texts import KFD, QUERY, address, capture, kfd_files, query_xml, xid_line
from tests.rules.gpu.verdicts import MI300X, on_bus, outcome, result, said

RULE = "gpu-errors"


def host(log="", **gpu):
    return {QUERY: query_xml(gpu), "/commands/dmesg": log, "/proc/uptime": "9000.0 1.0"}


@pytest.mark.parametrize(
    ("codes", "severities"),
    [
        ([48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 158, 167, 169, 173], ["critical"]),
        ([46, 109, 155, 156, 157, 161], ["warning"]),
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


@pytest.mark.parametrize(
    ("words", "status"), [(["026005c6"], 0), (["02800011"], 0), (["02a485c6"], 2), (["02a485c6", "026005c6"], 2)]
)
def test_two_reasons_for_a_fatal_link_down_need_no_reset(words, status):
    lines = [xid_line(149, detail=f"NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x{word} 0x00000000)") for word in words]
    assert outcome(host("\n".join(lines))).status == status


def test_ack_clears_only_earlier_xids():
    assert said(host(xid_line(48, uptime=500)), acknowledged=600) == []
    assert outcome(host(xid_line(48, uptime=500) + xid_line(48, uptime=700)), acknowledged=600).status == 2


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


@pytest.mark.parametrize(
    ("action", "severities"),
    [
        ("GPU Reset Required", ["critical"]),
        ("Node Reboot Required", ["critical"]),
        ("Drain P2P", ["info"]),
        ("None", []),
    ],
)
def test_the_last_xid_154_names_the_recovery(action, severities):
    log = xid_line(154, detail="GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)")
    log += xid_line(154, uptime=600, detail=f"GPU recovery action changed from 0x1 (Reset) to 0x2 ({action})")
    assert [finding.severity for finding in outcome(host(log)).findings] == severities


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ({"performance_state": "GPU is lost"}, "fail"),
        ({"remapped_rows": "GPU requires reset"}, "fail"),
        ({"remapped_rows": "[GPU requires reset]"}, "fail"),
        ({"performance_state": "GPU is Lost"}, "fail"),
        ({"remapped_rows": "[Unknown Error]"}, "skipped"),
        ({"remapped_rows": "Unknown Error"}, "skipped"),
        ({"gpu_recovery_action": "Insufficient Permissions"}, "skipped"),
        ({"gpu_recovery_action": "Some new word"}, "skipped"),
        ({"gpu_recovery_action": "Recover IMEX Domain"}, "pass"),
        ({"remapped_rows": "N/A"}, "pass"),
    ],
)
def test_an_error_in_the_place_of_a_value(gpu, expected):
    assert result(RULE, host(**gpu)) == expected


@pytest.mark.parametrize(("word", "status"), [("Fatal", 2), ("Non-fatal", 0)])
def test_an_sxid_says_how_grave_it_is(word, status):
    line = f"[ 9.0] nvidia-nvswitch0: SXid (PCI:0000:83:00.0): 20034, {word}, Link 30 LTSSM Fault Up\n"
    assert outcome(host(line)).status == status


@pytest.mark.parametrize(("gpu", "severity"), [(0, "info"), (1, "critical")])
def test_a_gpu_that_failed_to_start_is_a_fault_unless_it_has_started_since(gpu, severity):
    line = f"[ 9.0] NVRM: GPU {address(gpu)}: RmInitAdapter failed! (0x24:0x72:1568)\n"
    assert [finding.severity for finding in outcome(host(line)).findings] == [severity]


@pytest.mark.parametrize(
    ("files", "alarms"),
    [
        ({}, {RULE}),
        ({"/proc/self/cgroup": "0::/system.slice/slurmstepd.scope/job_7\n"}, set()),
        ({"/proc/self/status": "Uid:\t1000\n"}, set()),
        ({"/proc/driver/nvidia/gpus/0000:0a:00.0/information": "GPU Excluded:\t Yes\n"}, set()),
    ],
)
def test_a_gpu_that_nvidia_smi_leaves_out_is_a_fault_only_where_nothing_hides_it(files, alarms):
    server = gpu_server(2)
    query = server.tree().files[QUERY].decode()
    server.files |= {QUERY: query[: query.rindex("<gpu ")] + "</nvidia_smi_log>", "/proc/self/status": "Uid:\t0\n"}
    server.files |= files
    assert server.gpus[1].pci.bdf == "0000:0a:00.0" and check(server).alarms == alarms


@pytest.mark.parametrize(("hidden", "alarms"), [({}, 1), ({f"{KFD}/9/name": "denied by a cgroup"}, 0)])
def test_an_amd_gpu_with_no_kfd_node(hidden, alarms):
    drivers = {f"/sys/bus/pci/devices/{address(n)}/driver": "/drivers/amdgpu" for n in (0, 1)}
    source = capture(kfd_files([0]) | on_bus(MI300X, [0, 1]) | hidden)
    for path, target in drivers.items():
        source._tree.add_link(path, target)
    assert collect(source).amd.unstarted == (address(1),) * alarms


def test_a_grave_xid_outlasts_the_log_but_not_the_boot():
    server = gpu_server(2)
    server.kernel_log = [f"[86000.0] NVRM: Xid (PCI:{server.gpus[0].pci.bdf[:-2]}): 119, Timeout"]
    state, after = check(server).state, later(server, 90000)
    after.kernel_log = []
    assert check(after, state=check(after, state=state).state).alarms == {RULE}
    after.boot_id = "boot-2"
    assert check(after, state=state).alarms == set()


def test_a_bug_reports_earlier_boots_give_notes():
    assert said(host() | {"/commands/journalctl_-k_-b_-1": xid_line(79)}) == [
        f"info GPU {address(0)}: before the last boot, it fell off the bus (Xid 79)"
    ]
