from pathlib import Path

import pytest

from hostcheck.rules.catalogue import all_rules
from tests.places import CHECKOUT

MESSAGES = CHECKOUT / "tests/golden_outputs/rules"


@pytest.mark.parametrize("rule", all_rules())
def test_every_rule_has_a_golden_message_and_a_test_that_holds_it(rule):
    *_, family, module = all_rules()[rule].checks[0][0].__module__.split(".")
    tests = Path(__file__).parent / family / f"test_{module}.py"
    advice = f"call assert_messages in {tests}, and run it once with UPDATE_GOLDEN=1"
    assert tests.exists() and "assert_messages(" in tests.read_text(), advice
    assert (MESSAGES / f"{rule}.txt").exists(), advice


def test_no_golden_message_outlives_its_rule():
    assert {path.stem for path in MESSAGES.glob("*.txt")} <= all_rules().keys()
