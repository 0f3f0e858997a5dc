import socket
import threading

import pytest

from hostcheck.collectors.dumps.ras import parse_ras
from hostcheck.job import ras
from tests.dumps import ras_behind, ras_json, ras_text


@pytest.fixture
def serve():
    """Start a server that gives these answers, one to each client, and return its port."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer(texts):
            for text in texts:
                with server.accept()[0] as client:
                    client.recv(1024)
                    client.sendall(text.encode())

        def start(*texts):
            threading.Thread(target=answer, args=[texts], daemon=True).start()
            return server.getsockname()[1]

        yield start


def own_pids():
    return {rank.process.pid for rank in parse_ras(ras_json([5] * 4))[0].communicators[0].ranks}


def test_damaged_answers_and_another_jobs_are_passed_over(serve):
    others = ras_json([9] * 4).replace('"pid": ', '"pid": 7')
    port = serve('OK\nOK\n{"communicators": [', "", f"OK\nOK\n{others}", f"OK\nOK\n{ras_json([5] * 4)}")
    report = ras.ask(port, own_pids(), 10)
    assert {rank.process.pid for rank in report.communicators[0].ranks} == own_pids()


def test_a_release_without_json_answers_in_text(serve):
    text = f"OK\nERROR: Unknown command SET FORMAT json\n{ras_text(warnings=ras_behind(2))}"
    assert ras.ask(serve(text), {1}, 10).communicators


def test_a_server_that_says_nothing_costs_only_the_time_given(serve):
    assert ras.ask(serve(), {1}, 0.1) is None


@pytest.mark.parametrize(
    "before, after, launched, ranks",
    [([5, 5, 4, 5], [5, 5, 4, 5], 0, (2,)), ([5, 5, 4, 5], [9, 9, 8, 9], 4, ()), ([5] * 4, [5] * 4, 0, ())],
)
def test_a_rank_is_behind_only_if_two_answers_agree(before, after, launched, ranks):
    sample = ras.summarize(parse_ras(ras_json(before)) + parse_ras(ras_json(after, second=6)))
    assert (sample.launched, sample.ranks) == (launched, ranks)
