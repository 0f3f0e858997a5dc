import copy

import pytest

from tests.builder import Server, gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.gpu_texts import MATRIX, NVLINKS, QUERY, kfd_files, query_xml, xid_line
from tests.rules.gpu.verdicts import MI300X, NVIDIA_GPU, on_bus, outcome, result, said
from tests.rules.servers import with_files

RULE = "gpu-driver-unresponsive"
SLOW = "nvidia-smi hangs, or is slow to start the GPUs"
LOST = "Unable to determine the device handle for GPU0000:2A:00.0: Unknown Error"


def ends(text, status, command=QUERY):
    return {command: text, f"{command}.status": status}


@pytest.mark.parametrize(
    ("files", "summary"),
    [
        (ends("", "timeout"), SLOW),
        (ends("", "timeout", "/commands/rocm-smi_--showbus"), "rocm-smi hangs"),
        ({QUERY: query_xml({})} | ends("", "timeout", NVLINKS), SLOW),
        (ends("No devices were found", 6), "nvidia-smi fails"),
        (ends(LOST, 255) | on_bus(NVIDIA_GPU, [0, 1]), "GPU1: the driver has lost this GPU"),
        (ends("Driver not initialized", 1, "/commands/rocm-smi_--showbus"), "rocm-smi fails"),
        (
            ends("Failed to initialize NVML: Driver/library version mismatch", 18),
            "the loaded NVIDIA driver and its libraries differ in version",
        ),
    ],
)
def test_failures(files, summary):
    assert said(files) == [f"{'warning' if summary == SLOW else 'critical'} {summary}"]


def test_xid_is_the_cause_of_a_lost_gpu():
    (finding,) = outcome(ends(LOST, 255) | on_bus(NVIDIA_GPU, [0, 1]) | {"/commands/dmesg": xid_line(79, 1)}).findings
    assert finding.rule == "gpu-errors"
    assert "lost this GPU" in finding.evidence[-1]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (on_bus(NVIDIA_GPU, [0]), "skipped"),
        (ends("", -9) | on_bus(NVIDIA_GPU, [0]), "skipped"),
        (ends("", -9, "/commands/rocm-smi_--showbus") | on_bus(MI300X, [0]), "skipped"),
        (ends("Failed to initialize NVML: Insufficient Permissions", 4), "skipped"),
        (ends("No devices were found", 6) | {"/proc/self/environ": "SLURM_JOB_ID=7\0"}, "skipped"),
        (ends(query_xml({}) + "WARNING: infoROM is corrupted at gpu 0000:1A:00.0", 14), "pass"),
        ({QUERY: query_xml({})} | ends("Failed to run topology matrix", 255, MATRIX), "pass"),
    ],
)
def test_no_fault_of_the_driver(files, expected):
    assert result(RULE, files) == expected


def test_a_slow_gpu_tool_drains_no_node_unless_the_driver_is_kept_loaded():
    server = gpu_server(2)
    server.files |= {"/commands/nvidia-smi_-q_-x": "", "/commands/nvidia-smi_-q_-x.status": "none"}
    assert check(server).finding("gpu-driver-unresponsive").severity == "warning"
    server.add_process(500, "nvidia-persiste")  # with persistence mode off
    server.add_process(550, "nvidia-persiste", opens=["/dev/nvidia0"], uid=1000)
    server.add_process(560, "nvidia-persiste", opens=["/dev/nvidia0"])
    server.files["/proc/560/cgroup"] = "0::/slurm/job_7\n"
    assert check(server).finding("gpu-driver-unresponsive").severity == "warning"
    server.add_process(600, "nvidia-persiste", opens=["/dev/nvidia0", "/dev/nvidia1"])
    assert check(server).finding("gpu-driver-unresponsive").severity == "critical"


def test_a_hang_is_not_seen_to_be_gone_when_only_the_daemon_has_ended():
    server = with_files(gpu_server(2), ends("", "timeout"))
    drained = copy.deepcopy(server)
    drained.add_process(600, "nvidia-persiste", opens=["/dev/nvidia0"])
    state = check(drained, state=check(drained, track="timer").state, track="timer").state
    assert check(server, state=state, track="timer").report.verdict.state == "unknown"


def test_a_host_without_gpus_has_no_tool_to_miss():
    assert check(Server()).results[RULE] == "not-applicable"


def test_the_messages():
    mismatch = ends("Failed to initialize NVML: Driver/library version mismatch", 18)
    assert_messages(
        RULE,
        a_hang=outcome(ends("", "timeout")),
        an_amd_hang=outcome(ends("", "timeout", "/commands/rocm-smi_--showbus")),
        a_failure=outcome(ends("No devices were found", 6)),
        a_lost_gpu=outcome(ends(LOST, 255) | on_bus(NVIDIA_GPU, [0, 1])),
        an_upgrade=check(with_files(gpu_server(1), mismatch)),
        a_job_without_gpus=outcome(ends("No devices were found", 6) | {"/proc/self/environ": "SLURM_JOB_ID=7\0"}),
    )


def test_amd_gpus_are_unchecked_until_their_driver_shows_them():
    assert result(RULE, on_bus(MI300X, [0])) == "skipped"
    assert result(RULE, on_bus(MI300X, [0]) | kfd_files([0])) == "pass"


def test_a_container_that_was_given_none_of_the_gpus_on_the_bus_is_unchecked():
    assert result(RULE, ends("No devices were found", 6) | on_bus(NVIDIA_GPU, [0])) == "skipped"
    assert check(with_files(gpu_server(1), ends("No devices were found", 6))).alarms == {RULE}


def test_the_reason_names_the_tool_of_the_gpus_maker():
    checks = [each for kind in (NVIDIA_GPU, MI300X) for each in outcome(on_bus(kind, [0])).checks if each.rule == RULE]
    origins = [each.unchecked[0].origin for each in checks]
    assert ["nvidia-smi" in origin for origin in origins] == [True, False]


def test_unattended_it_takes_two_failures_in_a_row():
    healthy, sick, state, severities = gpu_server(2), gpu_server(2), None, []
    sick.files |= ends("Failed to initialize NVML: Unknown Error", 255)
    for server in (sick, healthy, sick, sick, sick):
        run = check(server, state=state, track="timer")
        state = run.state
        severities.append(run.results[RULE])
    assert severities == ["skipped", "pass", "skipped", "fail", "fail"]
