import pytest

from tests.builder import gpu_server
from tests.checking import check_job_view

CONF = "/etc/nccl.conf"
SITE = "# Ticket 12\r\nNCCL_DEBUG=WARN\r\nNCCL_IB_DISABLE=1\nNCCL_IB_TC=160\nOMP_NUM_THREADS=4\nNCCL_IB_TC=0"


@pytest.fixture
def suggested(hostcheck, tmp_path_factory):
    def text(server, conf, *options):
        server.files[CONF] = conf
        return hostcheck("nccl", "--suggest", "--from", server.write(tmp_path_factory.mktemp("host")), *options).out

    return text


def test_the_file_keeps_the_sites_other_lines_and_cures_the_host(suggested):
    server = gpu_server(2)
    server.files[CONF] = merged = suggested(server, SITE)
    assert {"# Ticket 12", "NCCL_DEBUG=WARN", "OMP_NUM_THREADS=4"} <= set(merged.split("\n"))
    assert "do not append" in merged
    assert check_job_view(server).findings == ()


def test_appended_all_the_same_it_does_not_stop_jobs_from_starting(suggested):
    server = gpu_server(2)
    server.files[CONF] = SITE + suggested(server, SITE)
    assert server.files[CONF].startswith(f"{SITE}\n")
    assert "will fall back to TCP" in check_job_view(server).finding("nccl-tcp-fallback").what


def test_merging_again_changes_nothing(suggested):
    once = suggested(gpu_server(2), "# Ticket 12\nNCCL_DEBUG=WARN\nNCCL_IB_TC=160\n")
    assert suggested(gpu_server(2), once) == once


def test_a_setting_that_comes_before_the_file_is_named(suggested):
    merged = suggested(gpu_server(2), "", "--env", "NCCL_IB_DISABLE=1")
    assert "NCCL_IB_DISABLE=1 (--env) takes priority over this file" in merged
    assert "NCCL_NET=" not in merged


def test_what_is_not_cured_is_told_of_the_file_as_printed(hostcheck, tmp_path):
    server = gpu_server(2)
    server.files["/dev/infiniband"] = None
    ran = hostcheck("nccl", "--suggest", "--from", server.write(tmp_path))
    assert "will fall back to TCP" in ran.err
    assert "NCCL_NET" not in ran.out + ran.err
