"""Which entries of the list of bad releases a log can confirm, refute or only doubt."""

import pytest

from hostcheck.config import parse_config
from hostcheck.rules.views.logs.logged import logged_job
from hostcheck.rules.views.releases.known_bad import hit_in_log, logged_releases
from tests.nccl_logs import rank_lines, read_log, text_of

ENTRY = """
[[known_bad]]
id = "ours"
component = "nccl"
releases = "2.27"
level = "alarm"
symptom = "jobs hang"
fixed = "2.28"
source = "ticket 4711"
"""


@pytest.mark.parametrize(
    ("condition", "gpu_model", "expected"),
    [
        ('when = ["blackwell"]', "NVIDIA B200", "holds"),
        ('when = ["blackwell"]', "NVIDIA H100", "fails"),
        ('when = ["blackwell"]', None, "doubt"),
        ('when = ["grace"]', "NVIDIA B200", "doubt"),
        ('gpu = "*h100*"', "NVIDIA H100", "holds"),
        ('gpu = "*h100*"', "NVIDIA B200", "fails"),
        ('gpu = "*h100*"', None, "doubt"),
        ('nic = "15b3:1021"', None, "doubt"),
        ('set = { NCCL_ALGO = ".*" }', None, "fails"),
        ('unless = { NCCL_ALGO = ".*" }', None, "holds"),
        ('unless = { FI_PROVIDER = ".*" }', None, "doubt"),
        ('with = { kernel = "from 6.8" }', None, "doubt"),
        ('with = { nccl = "from 2.28" }', None, "fails"),
    ],
)
def test_a_condition_in_a_log(condition, gpu_model, expected):
    (entry,) = parse_config([("site.toml", ENTRY + condition)]).policy.known_bad
    (host,) = logged_job(read_log(text_of(rank_lines("a")))).hosts
    hit = hit_in_log(entry, host, logged_releases(host), gpu_model)
    assert ("fails" if not hit else "doubt" if hit.doubts else "holds") == expected
