from tests.dumps import recorders
from tests.golden import assert_messages
from tests.rules.dump_results import judged


def test_messages():
    assert_messages(
        "job-straggler",
        in_dumps=judged([each.steps(20, late=60 * (each.rank == 3)) for each in recorders()]),
        in_dumps_or_a_clock=judged([each.steps(20, late=60 * (each.rank > 1)) for each in recorders(steps=0)]),
    )
