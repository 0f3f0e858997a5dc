import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.rules.results import grown
from tests.rules.servers import port_folder, with_files

RULE = "roce-lossless-drops"


@pytest.mark.parametrize(("pfc", "result"), [((3,), "fail"), ((3, 4), "fail"), ((4,), "pass"), ((), "not-applicable")])
def test_drops_count_only_on_a_priority_with_pfc(pfc, result):
    assert grown(gpu_server(2, pfc=pfc), rx_prio3_discards=1).results[RULE] == result


@pytest.mark.parametrize(("pfc", "result"), [((3,), "fail"), ((4,), "pass")])
def test_drops_of_roce_as_a_whole_count_where_its_priority_is_protected(pfc, result):
    server = gpu_server(1, pfc=pfc)
    counter = f"{port_folder(server.nics[0])}/hw_counters/rx_roce_discards"
    after = with_files(later(with_files(server, {counter: 0})), {counter: 7})
    assert check(after, since=server).results[RULE] == result


def test_the_messages():
    assert_messages(RULE, on_two_priorities=grown(gpu_server(2), rx_prio3_discards=1200, rx_prio0_discards=9))
