import gzip
import io
import json
import lzma
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.job_log.blocks import BLOCK_SIZE
from hostcheck.rules.views.logs.logged import logged_job
from tests.dumps import files_of, recorders
from tests.golden import assert_golden
from tests.nccl_logs import NICS, benchmark, crashed, info, rank_lines, read_log, text_of, waiting, warn
from tests.places import SHARED

SAMPLES = SHARED / "samples/nccl-logs"
HEALTHY = [*rank_lines("gpu-01"), *rank_lines("gpu-02", rank=8)]
UNEVEN = [
    *HEALTHY,
    *rank_lines("gpu-03", nics=NICS[:5] + NICS[6:]),
    *rank_lines("gpu-04", suffix=""),
    *rank_lines("gpu-05", network="Socket", first=["Failed to open libibverbs.so[.1]"]),
    warn("gpu-01", "socketFinalizeAccept: wrong type 3 != 4"),
]
IBSTAT = "CA '{}'\n\tCA type: MT4129\n\tPort 1:\n\t\tState: Active\n\t\tRate: 400\n\t\tLink layer: InfiniBand\n"
TRAINING = ["step 120 | loss 2.31 | 50%|#####     |\r51%|#####     |"] * (BLOCK_SIZE // 40)


@pytest.fixture
def read(hostcheck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def report(content):
        Path("job.log").write_bytes(content if isinstance(content, bytes) else text_of(content).encode())
        ran = hostcheck("nccl", "--log", "job.log", "--format", "json")
        return json.loads(ran.out)

    return report


def found(report):
    return {(each["rule"], each["severity"], *each["subjects"]) for each in report["findings"]}


def results(report):
    return {check["rule"]: check["result"] for check in report["checks"]}


def job_of(data):
    log = read_log(data)
    return logged_job(log)


def test_a_healthy_job(read):
    report = read(HEALTHY)
    assert report["nccl"] == {"transport": "rdma", "devices": list(NICS), "gpudirect": True}
    assert set(results(report).values()) == {"pass", "not-applicable"} and not report["differences"]


def test_hosts_that_differ(read, hostcheck):
    assert [(each["field"], each["hosts"]) for each in read(UNEVEN)["differences"]] == [
        ("transport", ["gpu-05"]),
        ("gpudirect", ["gpu-04"]),
        ("devices", ["gpu-03"]),
    ]
    ran = hostcheck("nccl", "--log", "job.log")
    assert (ran.status, ran.err) == (2, "")
    assert_golden("nccl-log.txt", ran.out)


WRAPPINGS = {
    "srun": lambda line: f" 12: {line}",
    "mpirun": lambda line: f"[1,0]<stdout>:{line}",
    "torchrun": lambda line: f"[default0]:{line}",
    "ray": lambda line: f"\x1b[36m(Worker pid=7, ip=192.0.2.1)\x1b[0m {line}\x1b[32m [repeated 7x]\x1b[0m",
    "containerd": lambda line: f"2026-03-04T11:22:33.123456789Z stdout F {line}",
    "journal": lambda line: f"Mar 04 11:22:33 login-1 python[77]: [2026-03-04 11:22:33] {line}",
    "docker": lambda line: (
        json.dumps({"log": f"{line}\n", "time": "11:22:33"}, separators=(",", ":"))
        .replace("<", "\\u003c")
        .replace(">", "\\u003e")
    ),
    "log store": lambda line: json.dumps({"message": f"\x1b[0m{line}", "host": "other"}).replace("/", "\\/"),
    "csv": lambda line: f'1772623353,"{line}",stdout',
    "grep": lambda line: line.replace("NCCL", "\x1b[01;31m\x1b[KNCCL\x1b[m\x1b[K"),
    "progress bar": lambda line: f" 3%|#  | 3/100\r{line}",
    "windows": lambda line: f"{line}\r",
}
ENCODINGS = {
    **{name: lambda text, name=name: text.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode("utf-16"), preset=0),
}


def essentials(report):
    lines = [line.split(": ")[0] for finding in report["findings"] for line in finding["evidence"]]
    return report["hosts"], found(report), lines


@pytest.mark.parametrize("filler", [[], TRAINING], ids=["short", "long"])
@pytest.mark.parametrize("form", [*WRAPPINGS, *ENCODINGS])
def test_the_form_of_a_log_changes_nothing(read, form, filler):
    lines = [*UNEVEN[:30], *filler, *UNEVEN[30:]]
    changed = ENCODINGS[form](text_of(lines)) if form in ENCODINGS else map(WRAPPINGS[form], lines)
    assert essentials(read(changed)) == essentials(read(lines))


def test_a_whole_log_in_one_json_string(read):
    assert read([json.dumps({"output": text_of(UNEVEN)})])["hosts"] == read(UNEVEN)["hosts"]


def test_torn_lines_make_no_host_and_no_alarm(read):
    torn = info("gpu-01", "Channel 02/0 : 0[0] -> 8[0] [receive] via NET/IB/0")
    report = read([*HEALTHY, f"{torn}/GD{HEALTHY[-1]}", f"{torn}Epoch 1", info("gpu-01", "Using network Sock")])
    assert [host["name"] for host in report["hosts"]] == ["gpu-01", "gpu-02"]
    assert report["nccl"]["gpudirect"] and not report["findings"]


@pytest.mark.parametrize("piece", ["IPCgpu-02", "u-02", "gpu-0gpu-02", "gp2", "2"])
def test_a_piece_of_a_name_is_no_host(read, piece):
    report = read([*HEALTHY, info(piece, "Using network IB")])
    assert [host["name"] for host in report["hosts"]] == ["gpu-01", "gpu-02"]


def test_a_piece_that_two_hosts_end_in_is_no_host(read):
    whole = [*rank_lines("rack1n0", 0), *rank_lines("rack2n0", 1, rank=9)]
    report = read([*whole, info("n0", "Using network IB", 0), info("n0", "Using network IB", 1)])
    assert [host["name"] for host in report["hosts"]] == ["rack1n0", "rack2n0"]


def test_a_host_that_says_little_is_no_piece_of_another(read):
    assert len(read([*rank_lines("gpu-11"), info("gpu-1", "Using network IB")])["hosts"]) == 2


def test_a_devices_node_is_no_device(read):
    assert read([info("a", "NET/IB: [0] mlx5_0:uverbs0:1/RoCE provider=Mlx5")])["nccl"]["devices"] == ["mlx5_0"]


def test_another_plugin_is_a_difference(read):
    report = read([*HEALTHY, *rank_lines("gpu-03", network="IBext_v8")])
    assert report["differences"] == [{"field": "networks", "usual": ["IB"], "value": ["IBext_v8"], "hosts": ["gpu-03"]}]


def test_a_folder_is_read_and_what_cannot_be_is_reported(hostcheck, tmp_path):
    (folder := tmp_path / "logs/deeper").mkdir(parents=True)
    (folder / "a.gz").write_bytes(gzip.compress(text_of(HEALTHY).encode()))
    (folder / "model.pt").write_bytes(b"PK\3\4")
    os.mkfifo(folder / "pipe")
    report = json.loads(hostcheck("nccl", "--log", folder.parent, "--format", "json").out)
    assert len(report["hosts"]) == 2 and [each["file"] for each in report["unread"]] == [str(folder / "model.pt")]
    assert results(report)["nccl-init-failure"] == "skipped"


def test_a_benchmark_is_held_against_the_rails_of_a_host(read, hostcheck):
    (run,) = read(benchmark("abc", 90))["tests"]
    assert (run["collective"], run["hosts"], run["peak_busbw"], run["result"]) == ("all_reduce", [*"abc"], 90, "ok")
    Path("ibstat.txt").write_text("".join(IBSTAT.format(name) for name in NICS))
    ran = hostcheck("nccl", "--log", "job.log", "--from", "ibstat.txt")
    assert ran.status == 1 and "of 400 GB/s" in ran.out


def test_a_job_on_one_host_may_use_sockets(read):
    assert not read(rank_lines("gpu-01", network="Socket", nodes=1))["findings"]
    assert not read([*HEALTHY, *rank_lines("gpu-01", 1, network="Socket", nodes=1)])["findings"]
    link = info("gpu-01", "Channel 00/0 : 1[1] -> 0[0] [send] via NET/Socket/0", 1)
    assert not read([info("gpu-01", "NCCL_SHM_DISABLE set by environment to 1."), link])["findings"]
    by_nvlink = [line.replace("MNNVL 0", "MNNVL 1") for line in rank_lines("gpu-01", network="Socket", channels=0)]
    assert not read(by_nvlink)["findings"]


def test_a_fallback_needs_no_channel_line(read):
    report = read(
        rank_lines("gpu-01", network="Socket", channels=0, first=["NCCL_IB_DISABLE set by environment to 1."])
    )
    assert found(report) == {("nccl-tcp-fallback-live", "critical", "gpu-01")}
    assert report["findings"][0]["fix"].startswith("Remove NCCL_IB_DISABLE in")


def test_sockets_on_several_hosts_are_only_a_warning_without_proof(read):
    lines = [info(host, "Using network Socket") for host in ("a", "b")]
    assert found(read(lines)) == {("nccl-tcp-fallback-live", "warning", "a", "b")}
    assert results(read(lines[:1]))["nccl-tcp-fallback-live"] == "skipped"


@pytest.mark.parametrize(
    ("network", "provider", "transport"),
    [
        ("Libfabric", "efa", "rdma"),
        ("AWS Libfabric", "tcp", "socket"),
        ("gIB", "", "unknown"),
        ("IBext_v8", "", "rdma"),
    ],
)
def test_plugins(read, network, provider, transport):
    first = [f"NET/OFI Selected provider is {provider}, fabric is x (found 4 nics)"] if provider else []
    report = read(rank_lines("gpu-01", network=network, first=first))
    assert report["nccl"]["transport"] == transport and bool(report["findings"]) == (transport == "socket")


def test_sends_alone_without_gpudirect_are_a_note(read):
    report = read([line.replace("[send] via NET/IB/0/GDRDMA", "[send] via NET/IB/0/Shared") for line in HEALTHY])
    assert found(report) == {("gpudirect-unavailable", "info", "gpu-01", "gpu-02")}


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("Error: network IB not found.", "NCCL_NET asks for"),
        ("Bootstrap : no socket interface found", "no IP interface"),
        ("NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB.", "InfiniBand port to a RoCE"),
        ("Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1", "queue pair"),
        ("Call to ibv_create_cq failed with error Cannot allocate memory", "memlock"),
        ("Call to ibv_reg_mr_iova2 failed with error Bad address", "refused a buffer"),
        ("NET/IB: Got completion from peer 192.0.2.1<1> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=0", "not answer"),
        ("NET/IB : Got completion with error 4, opcode 0, len 0, vendor err 81", "transfer or device failed"),
        ("Message truncated : received 1024 bytes instead of 256", "disagree"),
        ("Error: failed to extend /dev/shm/nccl-Ab12 to 9637892 bytes", "shared memory"),
        ("Duplicate GPU detected : rank 0 and rank 8 both on CUDA device 18000", "same GPU"),
        ("Cuda failure 2 'out of memory'", "runtime failed"),
        ("socketStartConnect: Connect to 192.0.2.1<4711> failed : No route to host", "TCP connection"),
    ],
)
def test_failures_are_explained_with_their_line(read, message, words):
    (finding,) = read([*HEALTHY, *TRAINING, warn("gpu-02", message)])["findings"]
    assert finding["subjects"] == ["gpu-02"] and words in finding["summary"]
    assert finding["evidence"] == [f"job.log:{len(HEALTHY) + len(TRAINING) + 1}: NCCL WARN {message}"]


def test_an_unknown_warning_counts_once_it_reaches_the_application(read):
    harmless = [
        *HEALTHY,
        warn("gpu-01", "Something new went wrong"),
        info("gpu-01", "Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/34"),
        info("gpu-01", "misc/socket.cc:47 -> 3"),
    ]
    (note,) = read(harmless)["findings"]
    assert note["severity"] == "info" and "Something new" in note["evidence"][0]
    for end in (info("gpu-01", "group.cc:64 -> 2 [Async thread]"), "NCCL error in: x.cpp:1, unhandled system error"):
        (finding,) = read([*harmless, end])["findings"]
        assert "Something new" in finding["evidence"][1]


def test_pytorchs_last_error_is_explained(read):
    (finding,) = read(["ncclSystemError", "Last error:", "Call to ibv_reg_mr failed with error 12"])["findings"]
    assert "memlock" in finding["summary"] and finding["evidence"][0].startswith("job.log:3:")


def test_several_files_and_standard_input(hostcheck, tmp_path, monkeypatch):
    (first := tmp_path / "a.log").write_text(text_of(HEALTHY))
    piped = text_of(rank_lines("gpu-03", network="Socket")).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(piped))))
    ran = hostcheck("nccl", "--log", first, "-")
    assert "3 hosts: CRITICAL" in ran.out and "stdin:5: NCCL INFO NET/IB : No device found." in ran.out


def test_a_config_can_silence_a_finding(read, hostcheck):
    read(rank_lines("gpu-01", suffix=""))
    Path("c.toml").write_text('[[silence]]\nrule = "gpudirect-unavailable"\nsubject = "gpu-01"\nreason = "known"\n')
    assert hostcheck("nccl", "--log", "job.log").status == 1
    assert hostcheck("nccl", "--log", "job.log", "--config", "c.toml").status == 0


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "NCCL_DEBUG=INFO"),
        (b"export NCCL_DEBUG=WARN\nUsing the NCCL backend\n", "NCCL_DEBUG=INFO"),
        (gzip.compress(text_of(UNEVEN).encode())[:-20], "truncated"),
        (None, "No such file"),
    ],
    ids=["empty", "other text", "cut short", "missing"],
)
def test_bad_input(hostcheck, tmp_path, content, words):
    if content is not None:
        (tmp_path / "job.log").write_bytes(content)
    ran = hostcheck("nccl", "--log", tmp_path / "job.log")
    assert (ran.status, ran.out) == (3, "") and words in ran.err


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (path := tmp_path / "job.log").write_text(text_of(HEALTHY))
    screen, terminal = pty.openpty()
    argv = [sys.executable, "-m", "hostcheck", "nccl", "--log", path]
    ran = subprocess.run(argv, stdout=subprocess.PIPE, stderr=terminal, env={"TERM": "xterm"}, check=True)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as drawn:
        assert b"100%" in drawn.read(1 << 16) and b"\x1b" not in ran.stdout


@given(st.permutations(UNEVEN), st.integers(0, 3000))
def test_neither_order_nor_block_borders_matter(lines, offset):
    padding = b"x" * (BLOCK_SIZE - offset) + b"\n"
    shuffled, plain = job_of(padding + text_of(lines).encode()), job_of(text_of(UNEVEN).encode())
    assert [host._replace(lines={}, start_ups={}) for host in shuffled.hosts] == [
        host._replace(lines={}, start_ups={}) for host in plain.hosts
    ]
    assert all(line.text in lines[line.number - 2] for host in shuffled.hosts for line in host.lines.values())


@given(st.lists(st.tuples(st.sampled_from(HEALTHY), st.integers(0, 200), st.binary(max_size=6))))
def test_damage_never_invents_a_fallback(pieces):
    data = b"\n".join(line.encode()[:cut] + noise for line, cut, noise in pieces)
    assert job_of(b"\n" + data).transport in ("rdma", None)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the real logs are not part of the project")
def test_real_logs():
    for name, expected in json.loads((SAMPLES / "expected.json").read_text()).items():
        job = job_of((SAMPLES / name).read_bytes())
        assert (job.transport or "unknown", job.gpudirect) == (expected["transport"], expected["gpudirect"]), name


def job_on(hosts, communicator, **options):
    lines = [
        line
        for at, host in enumerate(hosts)
        for gpu in range(8)
        for line in rank_lines(host, gpu, rank=8 * at + gpu, channels=8, **options)
    ]
    return [line.replace("0x1f2e3d4c5b6a7988", communicator) for line in lines]


def test_the_files_of_two_jobs_are_judged_apart(hostcheck, tmp_path):
    (tmp_path / "a.out").write_text(text_of(job_on(["big-1", "big-2"], "0xaa")))
    (tmp_path / "a.err").write_text(text_of(crashed(3)))
    (tmp_path / "b.out").write_text(text_of(job_on(["small-1", "small-2"], "0xbb", nics=NICS[:4]), waiting(range(16))))
    report = json.loads(hostcheck("nccl", "--log", str(tmp_path), "--format", "json").out)
    assert found(report) == {("job-failed", "critical", "rank:3", "big-1"), ("nccl-job-hung", "critical")}
    assert list(map(len, report["files_by_job"])) == [2, 1]


def test_two_jobs_in_one_file_do_not_blame_each_others_hosts(read):
    report = read([*job_on(["big-1", "big-2"], "0xaa"), *job_on(["small-1", "small-2"], "0xbb", nics=NICS[:4])])
    assert not report["findings"] and not report["differences"]


def test_the_files_of_one_jobs_hosts_are_judged_together(hostcheck, tmp_path):
    for host, nics in (("a", NICS), ("b", NICS[1:])):
        (tmp_path / host).write_text(text_of(line for line in job_on("ab", "0xaa", nics=nics) if line[0] == host))
    report = json.loads(hostcheck("nccl", "--log", str(tmp_path), "--format", "json").out)
    assert found(report) == {("nccl-hca-selection", "warning", "b")}


def test_ok_needs_the_transport_and_no_unknown_warning(read):
    assert read(HEALTHY)["coverage"] == "full"
    assert read([*HEALTHY, warn("gpu-01", "lib wrapper not initialized.")])["coverage"] == "full"
    assert read([*HEALTHY, warn("gpu-01", "Something new went wrong")])["coverage"] == "partial"
    assert read(["NCCL version 2.27.7+cuda12.9"])["coverage"] == "partial"


def test_a_failed_accept_in_nccls_service_thread_is_harmless(read):
    report = read([*HEALTHY, warn("gpu-01", "[Service thread] Accept failed Resource temporarily unavailable")])
    assert (report["coverage"], report["findings"]) == ("full", [])


GLOO = ["[Gloo] Rank 0 is connected to 3 peer ranks. Expected number of connected peer ranks is : 3", "step 1"]


def test_nccl_debug_is_not_asked_of_a_healthy_gloo_job(read):
    assert "NCCL_DEBUG" not in json.dumps(read(GLOO))


def test_nccl_debug_is_asked_of_a_job_that_has_gloo_beside_nccl(read):
    assert "NCCL_DEBUG" in json.dumps(read(["distributed_backend ... nccl", *GLOO])["not_seen"])


def test_a_log_that_names_no_backend_is_not_assumed_to_use_nccl(read):
    report = read(["[W1231 12:02:34.0 socket.cpp:207] [c10d] The hostname of the client socket cannot be retrieved."])
    assert "if the job uses NCCL" in json.dumps(report["not_seen"])


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_the_flight_recorder_shows_whether_nccl_debug_would_help(backend, hostcheck, tmp_path):
    for name, content in files_of(recorders(backend=backend)).items():
        (tmp_path / name).write_bytes(content)
    assert ("NCCL_DEBUG" in hostcheck("nccl", "--log", tmp_path).out) == (backend == "nccl")


def test_job_names_its_subjects_for_dumps_alone(hostcheck, tmp_path):
    for name, content in files_of([each if each.rank == 3 else each.waits() for each in recorders()]).items():
        (tmp_path / name).write_bytes(content)
    assert hostcheck("job", "--log", tmp_path).out.startswith("The job is stalled. Rank 3 did not enter all_reduce 4")


def test_nccl_debug_is_not_asked_for_where_nccl_never_started(read):
    assert "NCCL_DEBUG" not in json.dumps(read(crashed(3, "ImportError: no flash_attn")))
    assert "NCCL_DEBUG" in json.dumps(read(waiting([0]))["not_seen"])
