from tests.checking import check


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
