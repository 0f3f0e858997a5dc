"""Slow questions take turns. The first tests have a clock of their own, and the last a stand-in for mlxlink."""

import pytest

from hostcheck.collectors.fact import Known
from hostcheck.collectors.host import Unknown, collect
from hostcheck.collectors.nic.links import read_links
from hostcheck.collectors.nic.queries import mlxlink
from hostcheck.collectors.nic.rdma_records import RdmaDevice, RdmaPort
from hostcheck.collectors.sources import answer_cache
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.collectors.sources.query import RefreshInterval
from tests.builder import gpu_server
from tests.links import mlxlink_json
from tests.platforms import pollara_server

REFRESH = RefreshInterval(100, ())


class Bench:
    def __init__(self, folder, monkeypatch):
        self.folder, self.time, self.asked = folder, 1000.0, []
        monkeypatch.setattr(answer_cache, "now", lambda: self.time)

    def run(self, questions="ab", effort="quick", stamp="up", answer=None):
        """One process, in which each question takes a second."""

        def ask(question):
            self.asked.append(question)
            self.time += 1
            return Known(len(self.asked), question) if answer is None else answer

        own = answer_cache.AnswerCache(self.folder, lambda: "boot")
        own.effort = effort
        facts = [own.answer(each, REFRESH, stamp, lambda each=each: ask(each)) for each in questions]
        return [fact.assuming(fact.why) for fact in facts]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def test_each_run_asks_one_more_and_then_none_until_they_are_due(bench):
    assert [bench.run() for _ in range(3)] == [[1, answer_cache.NOT_READ_YET], [1, 2], [1, 2]]
    bench.time += 100
    assert bench.run() == [1, 2]
    bench.time += 100
    assert (bench.run(effort="none"), bench.run(), bench.run(effort="all")) == ([1, 2], [3, 2], [4, 5])
    bench.time += 600
    assert bench.run(effort="none") == [answer_cache.NOT_READ_YET] * 2


def test_an_unattended_run_asks_sooner_and_more(bench):
    bench.run("abc", effort="all")
    bench.time += 100
    assert bench.run("abc", effort="unattended") == [4, 5, 3]


def test_an_answer_from_before_the_link_went_down_is_void(bench):
    bench.run(effort="all")
    assert bench.run(stamp="up again") == [3, answer_cache.NOT_READ_YET]


def test_a_failure_is_not_tried_again_at_once(bench):
    assert bench.run("a", answer=Unknown("a", "it failed")) == bench.run("a") == ["it failed"]


@pytest.mark.parametrize("content", ["", "[]", '{"boot": "boot", "value": {"stamp": "up", "at": "x"}}'])
def test_a_damaged_file_is_only_a_missing_answer(bench, content):
    bench.run("a")
    (bench.folder / "kept-a.json").write_text(content)
    assert bench.run("a") == [2]


def test_without_a_folder_to_write_to_the_process_remembers(tmp_path):
    (tmp_path / "kept").touch()
    own = answer_cache.AnswerCache(tmp_path / "kept", lambda: "boot")
    own.keep("a", 1)
    assert own.recall("a") == 1


@pytest.mark.parametrize("program", ["mlxlink", "mstlink"])
def test_every_port_gets_its_turn_and_no_serial_is_kept(tmp_path, monkeypatch, program):
    (tmp_path / "answer").write_text(mlxlink_json())
    (tmp_path / program).write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls; /bin/cat {tmp_path}/answer\n')
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(answer_cache._ALLOWANCES, "quick", 1e-9)
    real_now, port = answer_cache.now, RdmaPort(1, link_layer=Known("InfiniBand", ""))
    devices = Known(tuple(RdmaDevice(f"mlx5_{number}", (port,), driver="mlx5") for number in range(3)), "")
    for hours in range(4):
        monkeypatch.setattr(answer_cache, "now", lambda hours=hours: real_now() + hours * 3000)
        source = LiveSource(lock_folder=str(tmp_path), root=str(tmp_path))
        source.answer_cache.effort = "quick"
        links = read_links(source, devices, {})
    assert (tmp_path / "calls").read_text() == "".join(f"-d mlx5_{n} -m -c --json\n" for n in (0, 1, 2, 0))
    assert [each.value.error_ratio for each in links.readings.values()] == [5e-10] * 3
    assert (kept := list(tmp_path.glob("kept-*")))
    assert not any("2301X0042" in path.read_text() for path in kept)


def test_mstlink_is_given_the_address_of_a_renamed_device(tmp_path, monkeypatch):
    server = gpu_server(1, name="ibp25s0", link_layer="InfiniBand")
    root = server.write(tmp_path / "host")
    (tmp_path / "answer").write_text(mlxlink_json())
    (tmp_path / "mstlink").write_text(f'#!/bin/sh\n[ "$2" = {server.nics[0].pci.bdf} ] && /bin/cat {tmp_path}/answer\n')
    (tmp_path / "mstlink").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(mlxlink, "RDMA_CLASS", f"{root}/sys/class/infiniband")
    source = LiveSource(lock_folder=str(tmp_path), root=root)
    source.answer_cache.effort = "quick"
    assert read_links(source, collect(server.capture()).rdma, {}).readings["ibp25s0"].value.error_ratio == 5e-10


@pytest.mark.parametrize(("kernel", "is_skipped"), [("6.12.9", True), ("6.18.1", False)])
def test_pollaras_module_is_not_read_with_a_driver_that_would_only_log_an_error(tmp_path, kernel, is_skipped):
    server = pollara_server()
    server.kernel = kernel
    host = collect(server.capture())
    source = LiveSource(lock_folder=str(tmp_path), root=server.write(tmp_path / "host"))
    reading = read_links(source, host.rdma, host.netdevs).readings["rail0"]
    assert ("cannot read its limits" in reading.why) == is_skipped
