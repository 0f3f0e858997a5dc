"""`compare` on reports that are old, cut or hidden behind login banners."""

import json

import pytest

from tests.builder import gpu_server
from tests.fleets import report_of
from tests.incidents import host

DAY = 86400


@pytest.fixture
def compare(hostcheck, tmp_path):
    def saved(name, reports):
        texts = [each if isinstance(each, str) else json.dumps(each) for each in reports]
        (tmp_path / name).write_text("\n".join(texts))
        return tmp_path / name

    def run(reports, *options, before=None):
        earlier = ("--before", saved("before", before)) if before else ()
        return hostcheck("compare", saved("now", reports), *options, *earlier)

    return run


def test_an_old_report_does_not_pass_and_its_host_is_named(compare):
    reports = [host(1), host(2, age=DAY - 60), host(3, age=90 * DAY)]
    listed = compare(reports, "--list", "pass")
    assert listed.out == "gpu-[01-02]\n" and "gpu-03 may be out of date" in listed.err
    assert "its report is 90.0 days older than the newest" in compare(reports).out
    assert json.loads(compare(reports, "--format=json").out)["old"] == ["gpu-03"]


def test_one_clock_that_is_far_ahead_makes_no_report_old(compare):
    assert compare([host(1), host(2), host(3, age=-9000 * DAY)], "--list", "pass").out == "gpu-[01-03]\n"


@pytest.mark.parametrize(
    ("age_before", "age_now", "course"),
    [(3600, 0, "fixed"), (3600, 7200, "unchecked"), (9 * DAY, 3 * DAY, "unchecked")],
)
def test_only_a_recent_and_later_report_shows_a_fix(compare, age_before, age_now, course):
    before = [host(1, age=age_before), host(2, age=age_before, xid=48)]
    since = json.loads(compare([host(1), host(2, age=age_now)], "--format=json", before=before).out)["since_before"]
    assert [name for name, faults in since.items() if faults] == [course]


def test_a_report_that_breaks_off_names_its_host(compare):
    ran = compare([host(1), json.dumps(host(2))[:900], host(3)])
    assert (
        ran.status == 1
        and "sent nothing    gpu-02" in ran.out
        and "the report of gpu-02 is cut short" in " ".join(ran.out.split())
    )


def test_a_whole_report_does_not_stand_in_for_one_that_breaks_off(compare):
    reports = [host(1), host(2, age=3600), json.dumps(host(2, xid=48))[:900]]
    assert compare(reports, "--list", "partial").out == "gpu-02\n"


def test_a_report_with_a_rule_left_out_does_not_pass(compare, hostcheck, tmp_path):
    capture = gpu_server(3, "gpu-02").write(tmp_path / "capture")
    whole, cut = (hostcheck("run", "--from", capture, "--format=json", *more).out for more in ([], ["--skip=roce-mtu"]))
    assert compare([whole], "--list", "pass").out == "gpu-02\n"
    listed = compare([cut], "--list", "pass")
    assert listed.out == "" and "reports of gpu-02 were made with --only or --skip" in listed.err


def test_hosts_with_no_earlier_reading_are_named(compare):
    reports = [host(1), report_of(gpu_server(3, "gpu-02"))]
    assert "The counters of gpu-02 had no earlier reading" in compare(reports).out
    assert json.loads(compare(reports, "--format=json").out)["no_earlier_reading"] == ["gpu-02"]
    assert "earlier reading" not in compare([host(1), host(2)]).out


@pytest.mark.parametrize("label", ["", "gpu-01: "])
def test_reports_are_found_behind_any_amount_of_banners(compare, label):
    banners = f"{label}{'*' * 70}\n{label}Authorised use only.\n" * 3000
    assert compare([banners, label + json.dumps(host(1))], "--list", "pass").out == "gpu-01\n"


@pytest.mark.parametrize(("coverage", "status", "word"), [("full", 0, "ok"), ("none", 3, "unknown")])
def test_the_status_is_unknown_only_if_no_host_could_be_checked(compare, coverage, status, word):
    ran = compare([host(1) | {"coverage": coverage}], "--format=json")
    assert (ran.status, json.loads(ran.out)["status"]) == (status, word)
