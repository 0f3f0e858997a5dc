import pytest

from hostcheck.collectors.fact import Absent, Cause, Known, Unknown, Unseen
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import Rule, all_rules
from hostcheck.rules.engine import evaluate
from tests.builder import gpu_server
from tests.checking import check


@pytest.mark.parametrize("fact", [Unknown("file", "needs root"), Absent("file")])
def test_what_is_not_known_cannot_pass_for_false_or_zero(fact):
    with pytest.raises(Unseen):
        fact.value  # noqa: B018
    for mistake in (bool, lambda fact: fact == 0):
        with pytest.raises(TypeError):
            mistake(fact)


def test_a_value_that_does_not_parse_is_unknown():
    assert Known("N/A", "file").map(int).why == "not in the expected form"


def test_a_rule_that_raises_is_reported_and_the_others_run():
    def broken(host: Host):
        yield 1 / 0

    broken.__module__ = "rules.roce.broken"
    rule = Rule("broken", broken, "node", (), False)
    rule.also("run")(broken)
    outcome = evaluate([rule, all_rules()["roce-mtu"]], "run", check(gpu_server(1)).report.views)
    assert [check.result for check in outcome.checks] == ["skipped", "pass"]
    assert outcome.checks[0].unchecked[0].why == Cause.BUG.value


def test_an_unknown_fact_costs_only_its_own_subject():
    server = gpu_server(4)
    server.nics[1].mtu, server.nics[2].mtu = "rubbish", 1500
    (result,) = (each for each in check(server).report.outcome.checks if each.rule == "roce-mtu")
    assert (result.result, [gap.subjects[0] for gap in result.unchecked]) == ("fail", ["mlx5_1"])
