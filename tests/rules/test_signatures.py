import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.job_log import host_lines
from hostcheck.collectors.job_log.blocks import BLOCK_SIZE, Block
from hostcheck.collectors.job_log.search import find_all, required_words
from hostcheck.collectors.job_log.signatures import BY_NAME, SIGNATURES, Signature
from hostcheck.rules import signature_findings
from tests.nccl_logs import read_log, text_of
from tests.rules.results import check_log

FILLERS = pytest.mark.parametrize(
    "filler", [[], ["step 120 | loss 2.31".ljust(99)] * (BLOCK_SIZE // 90)], ids=["short", "long"]
)


@FILLERS
@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.name)
def test_every_sample_is_found_and_reported_by_its_rule(signature, filler):
    lines = [*filler, signature.sample]
    log = read_log(text_of(lines))
    (host,) = (*log.hosts.values(), *log.unnamed.values())
    ((kind, line),) = [(note.kind, line) for note, line in host.lines.items() if note.kind in BY_NAME]
    number = len(lines) + signature.sample.partition(line.text)[0].count("\n")
    assert (kind, line.number) == (signature.name, number) and line.text in signature.sample
    if signature.rule and signature.report != "evidence":
        (finding,) = check_log(lines).findings
        severity = "info" if signature.report == "note" else "critical" if signature.is_fatal else "warning"
        assert (finding.rule, finding.severity, finding.evidence[0]) == (signature.rule, severity, str(line))
        assert signature.meaning in finding.summary and signature.fix and signature.fix in finding.fix


def test_rows_have_their_own_names_and_refer_only_to_rows():
    assert len(BY_NAME) == len(SIGNATURES)
    assert all(name in BY_NAME for row in SIGNATURES for name in (*row.follows, *row.see_also))


@FILLERS
def test_one_row_is_enough_for_a_new_library(monkeypatch, filler):
    row = Signature("new", "Acme", r"(?:no|lost) fabric \d+", "", True, "nccl-init-failure", "it is gone", "Find it.")
    for module in (host_lines, signature_findings):
        monkeypatch.setattr(module, "SIGNATURES", (*SIGNATURES, row))
    (finding,) = check_log(filler, ["[gpu-07:4100:0] acme.c:12 lost fabric 3"]).findings
    assert (finding.summary, finding.fix) == ("gpu-07: it is gone", "Find it.")


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"colou?r \d+ (?:a|b(c|d))x{2}end|other\|", [["colo", "r ", " ", "end"], ["other"]]),
        (r"a[\]|(]b+?c", [["a", "b", "c"]]),
        (r"(?i)case", [[]]),
    ],
)
def test_the_prefilter_is_derived_from_the_pattern(pattern, words):
    assert required_words(pattern) == words


ATOMS = st.sampled_from(["x", "yz", "1", "a", r"\|", r"\d", "[x|]", "(?:x|y)", "(y(z)?)", "."])
PIECES = st.builds(str.__add__, ATOMS, st.sampled_from(["", "", "?", "*", "+", "{0,2}", "*?", "|"]))


@given(st.lists(PIECES, min_size=1, max_size=4).map("".join), st.text("xyz1a|\n", max_size=8))
def test_the_prefilter_hides_no_match(pattern, text):
    found = [match.span() for match in find_all(pattern, Block(text, "job.log", 1, False))]
    assert found == [match.span() for match in re.finditer(pattern, text)]
