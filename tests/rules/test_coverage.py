import json

import pytest

from hostcheck.outputs.report.text import render
from hostcheck.outputs.terminal import screen_for
from tests.builder import Server, gpu_server
from tests.checking import check
from tests.gpu_texts import MATRIX, QUERY, topo_matrix
from tests.rules.results import as_json, check_files
from tests.rules.servers import changed, port_folder, with_files, with_job, with_process
from tests.software_hosts import OLD_PLACE, nvidia_server, with_rank


def text_of(result):
    return " ".join(render(result.report, screen_for("a file")).split())


@pytest.mark.parametrize(
    "server",
    [
        gpu_server(2),
        gpu_server(2, ecn=None, switch=None),
        changed(gpu_server(2), is_guest=True),
        with_process(gpu_server(2), 700, "kubelet"),
        Server(),
    ],
    ids=["a first run", "no ECN and no switch", "a guest", "an idle Kubernetes node", "no devices"],
)
def test_what_a_healthy_host_cannot_show_does_not_cost_its_ok(server):
    result = check(server)
    assert as_json(result)["coverage"] == "full"
    assert text_of(result).startswith("gpu-01: OK.")


@pytest.mark.parametrize(
    ("files_of", "unseen"),
    [
        (lambda server: {QUERY: None}, "the GPUs' health"),
        (lambda server: {"/queries/kmsg.json": None}, "the GPUs' health"),
        (lambda server: {f"{port_folder(server.nics[1])}/state": "?"}, "the ports"),
    ],
)
def test_a_part_that_was_not_seen_is_named_in_the_place_of_ok(files_of, unseen):
    result = check(with_files(server := gpu_server(2), files_of(server)))
    assert (as_json(result)["coverage"], result.alarms) == ("partial", set())
    assert text_of(result).startswith("gpu-01: PARTLY CHECKED.")
    assert f"Not seen: {unseen}" in text_of(result)


def test_a_paste_is_told_what_to_add():
    text = text_of(check_files({MATRIX: topo_matrix(2, nics=["mlx5_0", "mlx5_1"])}))
    assert "PARTLY CHECKED" in text
    assert "To see that, add `nvidia-smi -q -x` and `dmesg`." in text


def test_nagios_says_unknown_when_nothing_was_checked(hostcheck, tmp_path):
    folder = with_files(gpu_server(2), {QUERY: None, "/queries/kmsg.json": None}).write(tmp_path)
    ran = hostcheck("run", "--from", folder, "--only", "gpu-errors", "--format", "nagios")
    assert (ran.status, ran.out.split(" - ")[0]) == (3, "HOSTCHECK UNKNOWN")


def test_a_run_that_checked_nothing_is_unknown(hostcheck, tmp_path):
    folder = with_files(gpu_server(2), {QUERY: None, "/queries/kmsg.json": None}).write(tmp_path)
    for command in ("run", "fix"):
        ran = hostcheck(command, "--from", folder, "--only", "gpu-errors", "--format", "json")
        assert (ran.status, json.loads(ran.out)["status"]) == (3, "unknown")


@pytest.mark.parametrize(("port", "status", "word"), [("ACTIVE", 3, "UNKNOWN"), ("DOWN", 2, "CRITICAL")])
def test_partial_coverage_is_unknown_to_nagios_but_hides_no_alarm(hostcheck, tmp_path, port, status, word):
    server = gpu_server(2)
    server.nics[1].state = port
    ran = hostcheck("run", "--from", with_files(server, {QUERY: None}).write(tmp_path), "--format", "nagios")
    assert (ran.status, ran.out.split(" - ")[0]) == (status, f"HOSTCHECK {word}")


def test_the_heading_promises_no_rdma_above_a_job_whose_transport_is_unknown():
    server = with_files(with_job(gpu_server(2)), {"/commands/ss_-Htine": None, "/queries/queue_pairs.json": None})
    text = " ".join(text_of(check(server)).split())
    assert "will use RDMA" not in text
    assert "It is not known which transport" in text


def test_the_heading_never_promises_rdma_above_a_job_on_tcp():
    assert "will use RDMA" in text_of(check(with_job(gpu_server(2))))
    on_tcp = check(with_job(gpu_server(2), uses_rdma=False))
    assert on_tcp.alarms == {"nccl-tcp-fallback-live"}
    assert "will use RDMA" not in text_of(on_tcp)


def test_a_run_in_a_container_points_to_nccl():
    assert "`hostcheck nccl`" not in text_of(check(gpu_server(2)))
    assert "This ran in a container" in text_of(check(with_files(gpu_server(2), {"/.dockerenv": ""})))


def test_a_healthy_host_has_one_line_for_what_was_not_checked():
    lines = render(check(gpu_server(2, ecn=None, switch=None)).report, screen_for("a file")).splitlines()
    assert len(lines) == 5
    assert lines[-1].startswith("Not checked: ") and "no earlier reading" in lines[-1]


@pytest.mark.parametrize(("release", "is_direct"), [("2.21.5", False), ("2.27.7", True)])
def test_the_heading_promises_no_gpudirect_above_a_job_that_has_none(release, is_direct):
    server = with_rank(nvidia_server(), release, {"NCCL_DMABUF_ENABLE": "0"})
    server.files |= {f"{OLD_PLACE}/nv_mem/version": None, "/sys/module/nvidia_peermem/version": "1.0"}
    text = " ".join(text_of(check(server)).split())
    assert ("RDMA with GPUDirect" in text, "has no GPUDirect" in text) == (is_direct, not is_direct)
