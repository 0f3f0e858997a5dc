import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.job_hosts import retitle
from tests.rules.servers import changed, odd_rail, vlan_server, with_answer, with_job, with_process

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


def sent(rdma, server=None, config="", **by_priority):
    """A minute in which mlx5_1 sent so many GB."""
    counts = {f"tx_prio{p}_bytes": int(by_priority.get(f"on{p}", 0) * 1e9) for p in range(8)}
    counts["tx_vport_rdma_unicast_bytes"] = int(rdma * 1e9)
    before = with_answer(server or gpu_server(2), "ethtool_statistics_rail1", **dict.fromkeys(counts, 0))
    return check(with_answer(later(before), "ethtool_statistics_rail1", **counts), since=before, config=config)


@pytest.mark.parametrize(
    ("rdma", "by_priority", "result"),
    [
        (900, {"on0": 910}, "fail"),
        (900, {"on0": 180, "on3": 720}, "fail"),
        (900, {"on0": 170, "on3": 730}, "pass"),
        (900, {"on0": 5000, "on3": 910}, "pass"),  # TCP beside it
        (900, {"on0": 0.1}, "pass"),  # from the NIC to itself
        (0.9, {"on0": 0.9}, "pass"),
    ],
)
def test_bytes_that_are_seen_without_pfc(rdma, by_priority, result):
    assert sent(rdma, **by_priority).results[RULE] == result


def test_bytes_add_no_finding_to_that_of_the_settings_or_on_a_lossy_fabric():
    assert len([each for each in sent(900, odd_rail(pfc=(5,)), on3=900).findings if each.rule == RULE]) == 1
    assert not sent(900, config='[roce]\nmode = "lossy"', on0=900).alarms


def test_a_retitled_rank_is_not_said_to_have_no_class():
    server = with_process(gpu_server(2), 3000, env={"SLURM_NNODES": 2}, uid=1000)
    assert check(retitle(with_job(server, parent=3000), 5000, 5100)).results[RULE] == "skipped"


def test_the_messages():
    def classless(**nic):
        return changed(gpu_server(1, **nic), nccl_conf={})

    assert_messages(
        RULE,
        one_rail=check(odd_rail(pfc=(5,))),
        seen_in_the_bytes=sent(900, on0=910),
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


def test_a_jobs_own_class_does_not_move_pfc_away_from_the_hosts():
    server = with_job(odd_rail({"pfc": (3, 5)}, pfc=(3,)), env={"NCCL_IB_TC": 160})
    finding = check(server).finding(RULE)
    assert "set NCCL_IB_TC=106" in finding.advice and not finding.commands


def test_pfc_is_never_moved_to_priority_0():
    finding = check(gpu_server(1), env={"NCCL_IB_TC": "2"}).finding(RULE)
    assert "travels on priority 0" in finding.what and not finding.commands


def test_counters_that_have_restarted_show_no_stray_bytes():
    counts = {f"tx_prio{p}_bytes": 10**12 for p in range(8)} | {"tx_vport_rdma_unicast_bytes": 10**12}
    before = with_answer(gpu_server(2), "ethtool_statistics_rail1", **counts)
    after = with_answer(later(before), "ethtool_statistics_rail1", tx_prio3_bytes=0, tx_prio0_bytes=2 * 10**12)
    assert not check(after, since=before).alarms
