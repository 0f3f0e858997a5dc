"""Judges built dumps, without the child process that reads a file."""

import io

from hostcheck.collectors.dumps.recorder import parse_pickle
from hostcheck.collectors.fact import Cause
from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.job_log.reader import read_into
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import evaluate
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy

RULES = ("nccl-job-hung", "job-straggler")


def judged(ranks=(), **texts):
    log = Log()
    for each in ranks:
        log.dumps.recordings[each.rank] = parse_pickle(each.as_pickle())._replace(origin=f"trace_{each.rank}")
    for name, text in texts.items():
        list(read_into(log, io.BytesIO(text.encode()), name))
    outcome = evaluate(
        [rule for rule in rules_of("nccl --log") if rule.id in RULES], "nccl --log", Views(Policy(), log)
    )
    assert not [gap for each in outcome.checks for gap in each.unchecked if gap.why == Cause.BUG.value]
    return outcome


def alarms(ranks=(), **texts):
    return [list(finding.subjects) for finding in judged(ranks, **texts).findings if finding.is_alarm]
