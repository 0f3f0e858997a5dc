from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import changed, odd_rail, vlan_server, with_job

RULE = "pfc-priority-mismatch"


def test_a_class_that_the_host_does_not_set_is_a_note_until_a_job_lacks_it(server):
    server.nccl_conf = {}
    result = check(server)
    assert (result.alarms, result.notes) == (set(), {"pfc-priority-mismatch"})
    server.add_job(env={"NCCL_IB_TC": 106})
    assert not check(server).alarms
    server.add_job()
    finding = check(server).finding("pfc-priority-mismatch")
    assert (finding.severity, finding.scope, "pid:5000" in finding.subjects) == ("warning", "job", True)
    assert "NCCL_IB_TC=106" in finding.fix


def test_no_class_is_needed_where_pfc_protects_priority_0():
    assert not check(changed(gpu_server(1, pfc=(0,)), nccl_conf={})).findings


def test_the_messages():
    def classless(**nic):
        return changed(gpu_server(1, **nic), nccl_conf={})

    assert_messages(
        RULE,
        one_rail=check(odd_rail(pfc=(5,))),
        every_rail=check(gpu_server(1, pfc=(4, 5))),
        pcp_trusted=check(gpu_server(1, trust="pcp", pfc=(3, 4))),
        pcp_trusted_on_a_vlan=check(vlan_server(trust="pcp"), env={"NCCL_IB_SL": "1"}),
        a_forced_class=check(gpu_server(1, forced_class=160)),
        no_class_on_the_host=check(classless()),
        no_class_in_a_job=check(with_job(classless())),
        a_jobs_own_class=check(with_job(gpu_server(1, pfc=(2, 3)), env={"NCCL_IB_TC": 160})),
    )


def test_a_class_that_depends_on_the_peer_is_unchecked():
    server = gpu_server(1)
    server.files[f"{server.nics[0].pci.folder}/infiniband/mlx5_0/tc/1/traffic_class"] = (
        "dst_ip=198.18.0.0/16,tclass=160\n"
    )
    assert check(server).results[RULE] == "skipped"


def test_a_fault_that_a_job_only_inherits_is_the_configs():
    result = check(with_job(gpu_server(1, trust="pcp"), env={"NCCL_IB_TC": 104}))
    assert [finding.scope for finding in result.findings if finding.rule == RULE] == ["config", "config"]
