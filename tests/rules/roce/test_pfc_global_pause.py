import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import odd_rail, with_answer

RULE = "pfc-global-pause"


@pytest.mark.parametrize(("pfc", "result"), [((3,), "pass"), ((), "fail")])
def test_a_negotiated_pause_gives_way_to_pfc(pfc, result):
    assert check(with_answer(odd_rail(pause=True, pfc=pfc), "ethtool_pause_rail1", autoneg=1)).results[RULE] == result


def test_the_messages():
    assert_messages(
        RULE,
        in_place_of_pfc=check(odd_rail(pfc=(), pause=True)),
        beside_pfc=check(gpu_server(1, pause=True)),
        declared_lossy=check(gpu_server(1, pfc=(), pause=True), config='[roce]\nmode = "lossy"'),
    )
