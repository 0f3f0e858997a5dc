"""`hostcheck job --log`: judges a job's output as `nccl --log` does."""

from hostcheck.commands.nccl_log import _policy, _read
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import Outcome, evaluate
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.reference_host import ReferenceHost

policy_for_other_hosts = _policy


def judge_logs(paths: list[str], policy: Policy) -> Outcome:
    return evaluate(rules_of("nccl --log"), "nccl --log", Views(policy, _read(paths), ReferenceHost(None)))
