import contextlib
import json
import signal
import socket

import pytest

from hostcheck.daemon.server import MAX_CLIENTS, parse_address
from tests.builder import gpu_server
from tests.serving import replace_file, series_of, serving, wait_for

SILENCE = '[[silence]]\nrule = "rdma-port-down"\nreason = "cable on order"\n'


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    server = gpu_server(2)
    server.add_job(uses_rdma=False, env={"NCCL_IB_DISABLE": "1", "HF_TOKEN": "private-1", "HOME": "/private-2"})
    server.files["/proc/5000/cmdline"] = "python3\0--key=private-3\0"
    with serving("--from", server.write(tmp_path_factory.mktemp("host"))) as running:
        wait_for(lambda: running.get("/healthz")[0] == 200)
        yield running


def exchange(served, request):
    with socket.create_connection(("127.0.0.1", served.port), timeout=30) as client:
        with contextlib.suppress(ConnectionResetError):
            client.sendall(request)
            return client.makefile("rb").read()
        return b""


def test_the_routes(served):
    assert served.get("/healthz") == (200, "ok\n")
    report = json.loads(served.get("/report")[1])
    findings = series_of(served.get("/metrics?x=1")[1], "hostcheck_finding")
    assert (
        {labels.split()[0] for labels in findings} == {f"rule={each['rule']}" for each in report["findings"]} != set()
    )
    assert served.get("/") == (200, "hostcheck serves /metrics, /healthz, /report\n")
    assert served.get("/metric")[0] == 404


def test_the_report_can_be_turned_off(tmp_path):
    with serving("--from", gpu_server(1).write(tmp_path), "--no-report") as running:
        assert (running.get("/report")[0], running.get("/metrics")[0]) == (404, 200)


def test_no_command_line_or_environment_is_shown_and_no_request_logged(served):
    assert "private" not in served.get("/report")[1] + served.get("/metrics")[1] + served.log
    log = served.log
    served.get("/nowhere")
    exchange(served, b"not http at all\r\n\r\n")
    assert served.log == log


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "HEAD", "OPTIONS"])
def test_only_get_is_answered(served, method):
    assert served.get("/metrics", method)[0] == 405


def test_a_connection_serves_request_after_request(served):
    with contextlib.closing(served.connect()) as connection:
        for _ in range(20):
            connection.request("GET", "/healthz", headers={"X-Long": "x" * 2000})
            assert connection.getresponse().read() == b"ok\n"


def test_a_body_is_not_a_request_and_an_overlong_head_gets_no_answer(served):
    body = b"GET /healthz HTTP/1.1\r\n\r\n"
    assert exchange(served, b"GET / HTTP/1.1\r\nContent-Length: 25\r\n\r\n" + body).count(b"200 OK") == 1
    assert exchange(served, b"GET / HTTP/1.1\r\nX: " + b"x" * 20_000 + b"\r\n\r\n") == b""


def test_idle_and_slow_clients_hold_up_nobody_and_do_not_pile_up(served):
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", served.port)
        clients = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(MAX_CLIENTS + 10)]
        clients[-1].sendall(b"GET /met")
        clients[-2].sendall(b"GET /metrics HTTP/1.1\r\n\r\n" * 500)  # and reads none of it
        assert served.get("/healthz")[0] == 200
        assert clients[0].recv(1) == b""


def test_it_follows_a_port_reloads_and_stops(tmp_path):
    server, config = gpu_server(4), tmp_path / "config.toml"
    folder = server.write(tmp_path / "host")
    config.write_text("")
    with serving("--from", folder, "--interval=0.05", "--config", config) as served:
        wait_for(lambda: served.value("hostcheck_status") == 0)
        replace_file(f"{folder}/sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n")
        wait_for(lambda: served.value("hostcheck_status") == 2)
        config.write_text(SILENCE)
        served.process.send_signal(signal.SIGHUP)
        wait_for(lambda: served.value("hostcheck_status") == 0)
        config.write_text("[nicks]")
        served.process.send_signal(signal.SIGHUP)
        wait_for(lambda: served.value("hostcheck_config_last_reload_successful") == 0)
        runs = served.value("hostcheck_runs_total")
        wait_for(lambda: served.value("hostcheck_runs_total") > runs + 1)
        assert served.value("hostcheck_status") == 0
        served.process.terminate()
        assert served.process.wait(30) == 0
        assert "appeared: critical rdma-port-down" in served.log and "the old config stays in force" in served.log


def test_a_hung_cycle_stalls_neither_a_scrape_nor_sigterm(tmp_path):
    (config := tmp_path / "config.toml").write_text("[run]\ndeadline = 0.1")
    hang = (
        "import os, time, hostcheck.maintenance\n"
        f"hostcheck.maintenance.is_paused = lambda _: os.path.exists({str(tmp_path / 'hang')!r}) and time.sleep(600)"
    )
    options = ("--from", gpu_server(2).write(tmp_path / "host"), "--interval=0.05", "--config", config)
    with serving(*options, prelude=hang) as served:
        wait_for(lambda: served.value("hostcheck_status") == 0)
        (tmp_path / "hang").touch()
        wait_for(lambda: served.get("/healthz") == (503, "stale: a check is overdue\n"))
        assert served.value("hostcheck_stale") == 1 and served.get("/report")[0] == 200
        served.process.terminate()
        assert served.process.wait(30) == 0


@pytest.mark.parametrize(
    ("text", "address"), [("localhost:1", ("localhost", 1)), ("[::1]:9817", ("::1", 9817)), (":9817", ("", 9817))]
)
def test_addresses(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize(
    "option", ["--listen=9817", "--listen=::1", "--listen=127.0.0.1:65536", "--interval=0", "--interval=nan"]
)
def test_a_bad_option_is_named(hostcheck, tmp_path, option):
    ran = hostcheck("serve", "--from", gpu_server(1).write(tmp_path), option)
    assert ran.status == 3 and f"{option.partition('=')[0]} takes" in ran.err


def test_a_port_in_use_is_named(hostcheck, served, tmp_path):
    ran = hostcheck("serve", "--from", gpu_server(1).write(tmp_path), f"--listen=127.0.0.1:{served.port}")
    assert ran.status == 3 and "already in use" in ran.err
