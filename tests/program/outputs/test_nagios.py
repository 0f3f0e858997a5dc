from hostcheck.outputs.report.nagios import render
from tests.builder import gpu_server
from tests.checking import check


def test_the_word_matches_the_exit_status(hostcheck, tmp_path):
    server = gpu_server(2)
    for status, word in enumerate(["OK - no alarm", "WARNING - roce-mtu: mlx5_0", "CRITICAL - rdma-port-down: mlx5_1"]):
        server.nics[0].mtu = 1500 if status == 1 else 9000
        server.nics[1].state = "DOWN" if status == 2 else "ACTIVE"
        ran = hostcheck("run", "--from", server.write(tmp_path / str(status)), "--format", "nagios")
        assert ran.status == status
        assert ran.out.startswith(f"HOSTCHECK {word}")
        assert f" | critical={int(status == 2)};;;0 warning={int(status == 1)};;;0 pass=" in ran.out.splitlines()[0]


def test_what_was_not_checked_is_said():
    first, *rest = render(check(gpu_server(2)).report).splitlines()
    assert "not checked |" in first
    assert any(line.startswith("not checked: ") and "pcie-errors" in line for line in rest)


def test_a_name_cannot_add_performance_data():
    server = gpu_server(2)
    server.nics[1].state, server.nics[1].name = "DOWN", "a|b=1"
    text = render(check(server).report)
    assert "a/b=1" in text
    assert text.count("|") == 1
