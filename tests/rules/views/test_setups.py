import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.rules.results import severity, transport
from tests.rules.servers import changed, shared_switches, with_job


def test_the_environment_beats_the_users_file_which_beats_the_systems(server):
    server.nccl_conf["NCCL_IB_DISABLE"] = 1
    server.add_process("self", env={"HOME": "/home/ada"})
    server.files["/home/ada/.nccl.conf"] = "NCCL_IB_DISABLE=0\n"
    assert transport(check(server)) == "rdma"
    assert transport(check(server, env={"NCCL_IB_DISABLE": "1"})) == "socket"
    assert transport(check(server, env={"NCCL_CONF_FILE": "/missing"})) == "socket"


@pytest.mark.parametrize(("hosts", "expected"), [(1, "info"), (2, "critical")])
def test_a_fault_is_only_a_note_for_a_job_on_one_host(hosts, expected):
    server = with_job(gpu_server(2), hosts=hosts, env={"NCCL_IB_DISABLE": 1})
    assert severity(check_job_view(server, pid=5000), "nccl-tcp-fallback") == expected
    assert ("nccl-tcp-fallback" in check(server).alarms) == (hosts > 1)


def test_a_fault_of_the_hosts_file_is_one_finding_for_the_host_and_its_jobs():
    server = with_job(changed(gpu_server(2), nccl_conf={"NCCL_IB_DISABLE": 1}))
    (finding,) = (each for each in check(server).findings if each.rule == "nccl-tcp-fallback")
    assert (finding.scope, finding.subjects) == ("config", ("pid:5000", "pid:5100"))


def test_one_rank_needs_only_its_own_gpus_nic_but_the_host_needs_all():
    server = with_job(gpu_server(2), env={"NCCL_IB_HCA": "mlx5_0"})
    assert [severity(check_job_view(server, pid=pid), "nccl-hca-selection") for pid in (5000, 5100)] == [
        None,
        "warning",
    ]
    assert check(gpu_server(2), env={"CUDA_VISIBLE_DEVICES": "0", "NCCL_IB_HCA": "mlx5_0"}).alarms == {
        "nccl-hca-selection"
    }


def test_a_host_without_gpus_is_judged_only_as_a_job():
    server, env = shared_switches(nics=(1,), gpus=0), {"NCCL_IB_DISABLE": "1"}
    assert (check(server, env=env).alarms, check_job_view(server, env=env).alarms) == (set(), {"nccl-tcp-fallback"})


def test_a_process_that_has_ended_is_unchecked():
    result = check_job_view(gpu_server(1), pid=4242)
    assert (result.alarms, result.why_unchecked("nccl-tcp-fallback")) == (set(), {"it has ended"})
