from pathlib import Path

import pytest

from hostcheck.rules.catalogue import NOT_FOR_RUN, all_rules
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


def test_run_skips_exactly_the_modules_that_have_no_check_for_it():
    checks = [check for rule in all_rules().values() for check in rule.checks]
    modules = {check.__module__ for check, _ in checks} - {"hostcheck.rules.signature_findings"}
    needed = {check.__module__ for check, commands in checks if "run" in commands}
    skipped = {name for name in modules if name.removeprefix("hostcheck.rules.").startswith(NOT_FOR_RUN)}
    assert skipped == modules - needed
