"""A finding's id follows its fault, and its JSON form holds all of it."""

import json

import pytest

from hostcheck.fleet.stored_report import open_report, outcome_of
from hostcheck.rules.finding import UNKNOWN_KIND, Named, Ref, warning
from hostcheck.rules.finding_json import decode_finding, encode_finding
from tests.builder import gpu_server
from tests.checking import check
from tests.fleets import in_format_1, report_of
from tests.gpu_texts import xid_line
from tests.rules.results import grown

SLURM = {"SLURM_JOB_ID": 4711}


def ids(result, rule):
    return [finding.id for finding in result.findings if finding.rule == rule]


def faulty_server():
    server = gpu_server(4)
    server.nics[1].mtu, server.nics[2].pfc, server.nics[3].state = 1500, (), "DOWN"
    server.nccl_conf |= {"NCCL_P2P_DISABLE": 1, "NCCL_IB_GID_INDEX": "three", "NCCL_IB_TC": "x"}
    server.add_job(uses_rdma=False)
    return server


def test_the_id_outlasts_figures_and_severity():
    mild, grave = (grown(gpu_server(2), tx_prio3_pause_duration=seconds * 10**6) for seconds in (6, 50))
    assert (mild.finding("pfc-storm").severity, grave.finding("pfc-storm").severity) == ("warning", "critical")
    assert ids(mild, "pfc-storm") == ids(grave, "pfc-storm")


def test_two_faults_of_one_rule_on_one_device_have_two_ids():
    result = grown(gpu_server(2), tx_prio3_pause_duration=10**7, rx_prio3_pause_duration=10**7)
    assert len(set(ids(result, "pfc-storm"))) == 2


def test_every_finding_of_a_report_has_its_own_id():
    findings = check(faulty_server()).findings
    assert len({finding.id for finding in findings}) == len(findings) > 4


def test_an_xid_keeps_its_id_behind_a_graver_one():
    def finding(*codes):
        server = gpu_server(1)
        server.kernel_log = [xid_line(code).strip() for code in codes]
        return check(server).finding("gpu-errors")

    assert not finding(48).is_same_fault(finding(79))
    assert finding(48).is_same_fault(finding(48, 79))
    assert finding(48, 79).id == finding(79).id


def test_a_jobs_id_outlasts_its_processes():
    def about(*names):
        return warning(Named("the job", names), "is slow", evidence=[], fix="")._replace(rule="rule").id

    assert about("slurm:1", "pid:5") == about("slurm:1", "pid:6", "pid:7") != about("slurm:2", "pid:5")
    assert about("pid:5") == about("pid:5", "pid:6") != about("pid:7")


def test_what_is_only_affected_is_not_in_the_id():
    server = gpu_server(2)
    server.nics[1].state = "DOWN"
    finding = check(server).finding("rdma-port-down")
    assert Ref("device", server.gpus[1].pci.bdf, affected=True) in finding.refs
    assert finding.id == f"rdma-port-down@{server.nics[1].pci.bdf},mlx5_1"


def test_a_fault_of_the_host_keeps_its_id_when_a_job_shares_it():
    server = gpu_server(2)
    server.nccl_conf["NCCL_P2P_DISABLE"] = 1
    server.nccl_conf["NCCL_SHM_DISABLE"] = 1
    alone = check(server).finding("nccl-slow-setting")
    server.add_job(env=SLURM)
    shared = check(server).finding("nccl-slow-setting")
    assert shared.named("process")
    assert shared.id == alone.id


def test_the_json_form_holds_the_whole_finding():
    findings = check(faulty_server()).findings
    assert any(finding.steps for finding in findings)
    assert tuple(decode_finding(json.loads(json.dumps(encode_finding(finding)))) for finding in findings) == findings


@pytest.mark.parametrize("damage", [{"severity": "grave"}, {"evidence": "text"}, {"typed_subjects": [{"type": "x"}]}])
def test_a_damaged_finding_is_refused(damage):
    with pytest.raises((ValueError, TypeError)):
        decode_finding(encode_finding(check(faulty_server()).findings[0]) | damage)


def test_a_report_of_format_1_gives_the_same_findings_without_kinds_and_steps():
    report = json.loads(json.dumps(report_of(faulty_server())))
    today, migrated = (outcome_of(open_report(form)) for form in (report, in_format_1(report)))
    for new, old in zip(today.findings, migrated.findings, strict=True):
        assert (old.summary, old.fix, old.subjects) == (new.summary, new.fix, new.subjects)
        assert (old.kind, old.steps, old.at_fault("device")) == (UNKNOWN_KIND, (), new.at_fault("device"))
        assert old.is_same_fault(new)
    assert [check[:2] for check in migrated.checks] == [check[:2] for check in today.checks]
