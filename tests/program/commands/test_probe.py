import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.commands import probe as command
from hostcheck.commands.target import Target
from hostcheck.probe import perftest
from hostcheck.probe.channel import PROTOCOL
from hostcheck.probe.peer import same_rails
from tests import fake_perftest
from tests.builder import gpu_server
from tests.golden import assert_golden
from tests.serving import wait_for

NEW = ("--bind_source_ip", "--use_cuda_bus_id=<id>", "--use_cuda_dmabuf")
# The command line, in a process of its own, on a built server.
ON_CAPTURE = """
import signal, sys
from hostcheck.cli import execute
from hostcheck.commands import probe, target
signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background ignores it
probe.Target = lambda _, config, root: target.Target(sys.argv[1], config)
sys.exit(execute(["probe", *sys.argv[2:]]))
"""


class Bench:
    def __init__(self, folder, monkeypatch, hostcheck):
        self.folder, self.monkeypatch, self.hostcheck = folder, monkeypatch, hostcheck
        self.server, self.started = gpu_server(2), []
        program = folder / "ib_write_bw"
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{fake_perftest.__file__}" "$@"\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(folder))
        monkeypatch.setenv("FAKE_PERFTEST", str(folder))
        self.script()

    def script(self, options=NEW, gpu_fails=False, **devices):
        (self.folder / "script.json").write_text(
            json.dumps({"options": options, "gpu_fails": gpu_fails, "devices": devices})
        )

    def probe(self, *arguments):
        path = self.server.write(self.folder / f"host-{time.monotonic_ns()}")
        self.monkeypatch.setattr(command, "Target", lambda _, config, root: Target(path, config))
        return self.hostcheck("probe", *arguments)

    def report(self, *arguments):
        return json.loads(self.probe(*arguments, "--format", "json").out)

    def start(self, server, *arguments):
        argv = [sys.executable, "-c", ON_CAPTURE, server.write(self.folder / "other"), *arguments]
        self.started.append(subprocess.Popen(argv, stderr=subprocess.PIPE, text=True))
        return self.started[-1]

    def listen(self, server=None, *arguments):
        address = f"127.0.0.1:{free_port()}"
        listener = self.start(server or gpu_server(2), "--listen", address, *arguments)
        assert "waiting up to" in listener.stderr.readline()
        return listener, address

    def calls(self):
        path = self.folder / "calls"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def survivors(self):
        return [call["pid"] for call in self.calls() if is_running(call["pid"])]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    """One whose successor is free too."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, socket.socket() as second:
            port = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
            return port


@pytest.fixture
def bench(tmp_path, monkeypatch, hostcheck):
    made = Bench(tmp_path, monkeypatch, hostcheck)
    yield made
    for process in made.started:
        process.kill()
        process.communicate()
    wait_for(lambda: not made.survivors())


def test_each_rail_is_driven_as_a_job_would(bench):
    report = bench.report()
    assert report["status"] == "ok"
    assert [(rail["gbps"], rail["share"], rail["memory"]) for rail in report["probe"]["rails"]] == [
        (391.5, 0.9788, "GPU0"),
        (391.5, 0.9788, "GPU1"),
    ]
    server, client = (" ".join(call["argv"]) for call in bench.calls()[2:])
    shared = "-d mlx5_1 -i 1 -x 3 --tclass=106 -s 65536 -q 4 -D 5 -F --report_gbits --use_cuda_bus_id="
    assert client.startswith(shared + bench.server.gpus[1].pci.bdf)
    assert server.startswith(shared) and server.endswith("--bind_source_ip 127.0.0.1")


def test_both_ends_are_pinned_to_the_nics_node(bench):
    cpu = max(os.sched_getaffinity(0))
    bench.server.files["/sys/devices/system/node/node1/cpulist"] = f"{cpu}\n"
    bench.probe("--nic", "mlx5_1")
    assert [call["cpus"] for call in bench.calls()] == [[cpu], [cpu]]


def test_dry_run_follows_settings_and_sends_nothing(bench):
    bench.server.nics[1].forced_class = 160
    bench.server.files["/sys/module/nvidia_peermem"] = None
    bench.server.files["/proc/driver/nvidia/version"] = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.1"
    first, second = bench.probe("--dry-run", "--env", "NCCL_IB_GID_INDEX=1", "--env", "NCCL_IB_SL=3").out.splitlines()
    assert "-S 3 -x 1 --tclass=106" in first and first.endswith("--use_cuda_dmabuf") and "--tclass=160" in second
    assert "GID 9, which a job would use, is empty" in bench.probe("--dry-run", "--env", "NCCL_IB_GID_INDEX=9").out
    bench.server = gpu_server(2, link_layer="InfiniBand")
    assert "-i 1 -s 65536" in bench.probe("--dry-run").out
    assert not bench.calls()


def test_a_slow_rail_behind_a_narrow_link(bench, monkeypatch):
    bench.server.nics[1].pci.link = (32, 8)
    bench.script(options=[], mlx5_1=221.3)
    monkeypatch.setattr("hostcheck.probe.measure.shlex.join", lambda argv: " ".join(argv[:-3]))  # without the port
    ran = bench.probe()
    assert ran.status == 1 and "its PCIe link is the bottleneck" in ran.out
    assert_golden("probe.txt", ran.out)


@pytest.mark.parametrize(("gbps", "status"), [(360, "ok"), (359.9, "warning")])
def test_the_threshold_is_nine_tenths(bench, gbps, status):
    bench.script(mlx5_0=gbps)
    report = bench.report("--nic", "mlx5_0")
    assert report["status"] == status and "bottleneck" not in json.dumps(report["findings"])


def test_host_memory_stands_in_when_gpu_memory_fails(bench):
    bench.script(gpu_fails=True)
    (rail,) = bench.report("--nic", "mlx5_0")["probe"]["rails"]
    assert (rail["gbps"], rail["memory"]) == (391.5, "host") and "Couldn't allocate MR" in rail["note"]


def test_a_rail_that_fails_in_loopback_is_unchecked(bench):
    bench.script(mlx5_0="Failed status 12: wr_id 0 syndrom 0x81")
    checks = {check["rule"]: check for check in bench.report("--host-memory")["checks"]}
    assert checks["rdma-bandwidth-low"]["result"] == "skipped" and "status 12" in checks["rdma-bandwidth-low"]["reason"]
    assert checks["roce-rail-unreachable"]["result"] == "not-applicable"


def test_the_deadline_ends_a_perftest_that_hangs(bench):
    bench.script(mlx5_0="hang")
    ran = bench.probe("--seconds", 2, "--deadline", 4)
    assert ran.status == 3 and "the deadline passed" in ran.err
    wait_for(lambda: not bench.survivors())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_signal(bench, ending):
    bench.script(mlx5_0="hang")
    process = bench.start(bench.server)
    wait_for(lambda: len(bench.calls()) == 2)
    process.send_signal(ending)
    process.wait(20)
    wait_for(lambda: not bench.survivors())


@pytest.mark.parametrize(("uses_rdma", "words"), [(True, "pid 5050 has queue pairs on mlx5_0"), (False, "spans hosts")])
def test_it_refuses_beside_a_job_unless_forced(bench, uses_rdma, words):
    bench.server.add_job(uses_rdma=uses_rdma)
    ran = bench.probe()
    assert ran.status == 3 and words in ran.err and not bench.calls()
    assert bench.probe("--force", "--nic", "mlx5_0").status == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--nic", "mlx5_9"], "mlx5_9 is not a fabric NIC"),
        (["--listen", ":18514"], "takes a host name"),
        (["--listen", ""], "takes a host name"),
        (["--peer", "127.0.0.1:http"], "takes a host name"),
        (["--peer", "127.0.0.1", "--listen", "127.0.0.1"], "on one host"),
        (["--from", "capture"], "needs --dry-run"),
        (["--listen", "127.0.0.1"], "cannot listen only on 127.0.0.1"),
    ],
)
def test_bad_usage(bench, arguments, words):
    bench.script(options=["--source_ip"])
    ran = bench.probe(*arguments)
    assert ran.status == 3 and words in ran.err


def test_it_says_how_to_install_perftest(bench):
    (bench.folder / "ib_write_bw").unlink()
    assert "apt install perftest" in bench.probe().err


def test_a_peer_with_one_rail_cut_off(bench):
    bench.script(
        mlx5_1=" Completion with error at client\n Failed status-transport retry counter exceeded (12): wr_id 0"
    )
    listener, address = bench.listen()
    report = bench.report("--peer", address)
    (finding,) = report["findings"]
    assert (finding["rule"], finding["subjects"][0]) == ("roce-rail-unreachable", "mlx5_1")
    assert report["probe"]["rails"][0]["gbps"] == 391.5 and listener.wait(30) == 0


def test_a_peer_with_other_names_a_slow_port_and_one_down(bench):
    other = gpu_server(2, gbps=200)
    other.nics[0].name, other.nics[1].name, other.nics[1].state = "roce0", "roce1", "DOWN"
    bench.script(mlx5_0=196)
    down, slow = bench.report("--peer", bench.listen(other)[1])["findings"]
    assert down["evidence"] == ["roce1 of 127.0.0.1: on the peer, its port is not active"]
    assert "the peer's port is the bottleneck" in slow["summary"]


def test_a_blocked_tcp_port_is_not_an_unreachable_rail(bench):
    bench.script(mlx5_1="Couldn't connect to 127.0.0.1:18515")
    report = bench.report("--peer", bench.listen()[1], "--host-memory")
    assert not report["findings"] and {check["result"] for check in report["checks"]} == {"skipped"}


@pytest.mark.parametrize("change", [{"rail": "mlx5_7"}, {"seconds": 9999}, {"queue_pairs": "4 --run_infinitely"}])
def test_the_listener_serves_only_what_it_offers(bench, change):
    listener, address = bench.listen()
    where = ("127.0.0.1", int(address.partition(":")[2]))
    with socket.create_connection(where) as stranger:
        stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
    with socket.create_connection(where) as peer:
        for message in (
            {"protocol": PROTOCOL},
            {"rail": "mlx5_0", "seconds": 2, "queue_pairs": 4, "uses_gpu": False} | change,
        ):
            peer.sendall(json.dumps(message).encode() + b"\n")
        assert listener.wait(30) == 3
    said = listener.stderr.read()
    assert "ignored 127.0.0.1" in said and "did not finish" in said and not bench.calls()


def test_the_listener_ends_at_its_deadline(bench):
    ran = bench.probe("--listen", f"127.0.0.1:{free_port()}", "--deadline", 1)
    assert ran.status == 3 and "no peer connected" in ran.err


def test_rails_are_paired_by_order_or_else_by_name():
    assert same_rails(["a0", "a1"], ["a1", "a2"]) == {"a0": "a1", "a1": "a2"}
    assert same_rails(["a0", "a1"], ["a1"]) == {"a1": "a1"}


def test_a_spoiled_clock_is_not_a_dead_rail():
    printed = fake_perftest.RESULT.format(device="mlx5_0", gbps=0)
    assert perftest.bandwidth(printed, 4) == pytest.approx(391.65, abs=0.01)
    assert perftest.bandwidth(printed.replace("1494021", "0"), 4) == 0


@given(st.integers(1, 160000), st.text(), st.integers(0, 600))
def test_perftests_output_is_read_whole_or_not_at_all(hundredths, noise, cut):
    printed = fake_perftest.RESULT.format(device="mlx5_0", gbps=hundredths / 100)
    assert perftest.bandwidth(f"{noise}\n{printed}\n{noise}", 5) == hundredths / 100
    assert perftest.bandwidth(printed[:cut], 5) in (None, hundredths / 100)
    assert perftest.bandwidth(printed.replace("Gb/sec", "MB/sec"), 5) is None
    assert perftest.complaint(noise)
