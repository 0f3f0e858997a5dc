"""More ways to run the rules, and short ways to ask what they said."""

from types import SimpleNamespace

from hostcheck.checking import judge
from hostcheck.collectors.fact import Cause
from hostcheck.outputs.report.json import report_fields
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import evaluate
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.measured import FarEnd, Measurement, Measurements
from hostcheck.rules.views.fabric.rails import Rails
from tests.checking import Result, check, later
from tests.gpu_texts import capture
from tests.nccl_logs import read_log, text_of
from tests.rules.servers import with_answer


def grown(server, seconds=60, config="", **counters):
    """After these counters of mlx5_1 have risen."""
    after = later(server, seconds)
    after.nics[1].counters |= counters
    return check(after, since=server, config=config)


def grown_statistics(server, **counters):
    """The same, for counters of the driver's that a built NIC lacks."""
    before = with_answer(server, "ethtool_statistics_rail1", **dict.fromkeys(counters, 0))
    return check(with_answer(later(before), "ethtool_statistics_rail1", **counters), since=before)


def check_files(files, **options):
    """As `hostcheck run`, on a host of which only these are known."""
    return check(SimpleNamespace(capture=lambda: capture(files)), **options)


def check_log(*groups):
    """The outcome of `hostcheck nccl --log`."""
    log = read_log(text_of(*groups))
    outcome = evaluate(rules_of("nccl --log"), "nccl --log", Views(Policy(), log))
    assert not [gap for each in outcome.checks for gap in each.unchecked if gap.why == Cause.BUG.value]
    return outcome


def check_probe(server, gbps=None, *, peer_gbps=None, memory="GPU0", **fields):
    """As `hostcheck probe`, had it measured this on the first rail. With `peer_gbps`, against a peer."""
    report = check(server).report
    far = peer_gbps and FarEnd("gpu-02", "mlx5_0", peer_gbps)
    rail = report.views[Rails].all[0]
    measured = Measurement(rail, gbps, far_end=far, memory=memory, command="ib_write_bw -d mlx5_0", **fields)
    extra = [Measurements((measured,), far and far.host)]
    return Result(judge(report.host, Policy(), History(), command="probe", extra=extra))


def severity(result, rule):
    """Of the rule's gravest finding, or None."""
    return next((finding.severity for finding in result.findings if finding.rule == rule), None)


def only_finding(result):
    (finding,) = (finding for finding in result.findings if finding.is_alarm)
    return finding


def as_json(result):
    return report_fields(result.report)


def transport(result):
    return as_json(result)["nccl"]["transport"]


def placed(result):
    return [(gpu["nic"], gpu["path"]) for gpu in as_json(result)["gpus"]]
