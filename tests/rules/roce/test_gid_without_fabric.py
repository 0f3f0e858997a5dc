from tests.builder import Server
from tests.checking import check, check_job_view

RULE = "roce-gid-invalid"


def with_one_slow_port(**nic):
    server = Server()
    server.add_gpu(server.root_port())
    server.add_nic(server.root_port(), gbps=25, **nic)
    return server


def test_a_job_will_fail_on_the_only_port_if_it_has_no_address():
    assert RULE in check_job_view(with_one_slow_port(address=None)).alarms


def test_on_the_host_it_is_a_note_because_jobs_may_never_span_hosts():
    assert RULE in check(with_one_slow_port(address=None)).notes


def test_an_address_or_tcp_ends_it():
    assert check_job_view(with_one_slow_port()).results[RULE] == "pass"
    assert not check_job_view(with_one_slow_port(address=None), env={"NCCL_IB_DISABLE": "1"}).subjects(RULE)
