import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.job_hosts import NCCL, add_rank, retitle
from tests.rules.results import only_finding, severity
from tests.rules.servers import with_files, with_job, with_process

RULE = "nccl-slow-setting"
NVLINKS = "/commands/nvidia-smi_nvlink_-s"
NO_PEERS = {"NCCL_P2P_DISABLE": 1}


def without_nvlink(gpus=4):
    listed = "".join(f"GPU {number}: NVIDIA H100 (UUID: GPU-{number:08x}-0000)\n" for number in range(gpus))
    return with_files(gpu_server(gpus), {NVLINKS: listed})


def with_nvswitch():
    server = gpu_server(2)
    server.gpus.remove(switch := server.add_gpu(server.root_port(), class_id=0x0680, driver="nvidia-nvswitch"))
    switch.pci.device = 0x22A3
    return server


def in_conf(server, **settings):
    server.nccl_conf |= settings
    return server


@pytest.mark.parametrize(
    ("settings", "with_links", "without"),
    [
        (NO_PEERS, "warning", "info"),
        ({"NCCL_P2P_DISABLE": 0}, None, None),
        ({"NCCL_P2P_DISABLE": 2}, None, None),
        ({"NCCL_P2P_LEVEL": "LOC"}, "warning", "info"),
        ({"NCCL_P2P_LEVEL": 0}, "warning", "info"),
        ({"NCCL_P2P_LEVEL": "NVL"}, None, None),
        ({"NCCL_SHM_DISABLE": 1}, None, "info"),
        (NO_PEERS | {"NCCL_SHM_DISABLE": 1}, "warning", "warning"),
        ({"NCCL_MAX_NCHANNELS": 2}, "warning", "info"),
        ({"NCCL_MAX_NCHANNELS": 3}, None, None),
        ({"NCCL_MAX_NRINGS": 1}, "warning", "info"),
        ({"NCCL_MAX_NRINGS": 1, "NCCL_MAX_NCHANNELS": 32}, None, None),
        ({"NCCL_MAX_CTAS": 1}, "warning", "info"),
        ({"NCCL_MAX_CTAS": 0}, None, None),
        ({"NCCL_MAX_NCHANNELS": 2, "NCCL_MIN_NCHANNELS": 16}, None, None),
        ({"NCCL_MAX_NCHANNELS": 2, "NCCL_MIN_NCHANNELS": 2}, "warning", "info"),
    ],
)
def test_a_job_on_one_host(settings, with_links, without):
    servers = (with_job(server, hosts=1, env=settings) for server in (gpu_server(2), without_nvlink(2)))
    assert [severity(check(server), RULE) for server in servers] == [with_links, without]


def test_a_cap_leaves_nics_idle_whatever_the_minimum():
    server = with_job(without_nvlink(), env={"NCCL_MAX_NCHANNELS": 2, "NCCL_MIN_NCHANNELS": 16})
    assert "too few for 4 NICs" in only_finding(check(server)).what


def test_a_conf_file_and_the_job_that_reads_it_are_one_finding():
    server = with_job(in_conf(gpu_server(2), **NO_PEERS))
    finding = only_finding(check(server))
    assert (finding.rule, finding.scope, finding.subjects) == (RULE, "config", ("pid:5000", "pid:5100"))
    assert only_finding(check_job_view(server, pid=5000)).rule == RULE


def test_a_job_that_has_no_use_for_the_links():
    one_gpu = add_rank(gpu_server(2), 4000, NO_PEERS, sent=0)
    no_collectives = gpu_server(2)
    for gpu in range(2):
        add_rank(no_collectives, 4000 + gpu, NO_PEERS, sent=0, maps=[NCCL], opens=[f"/dev/nvidia{gpu}"])
    assert not check(one_gpu).findings and not check(no_collectives).findings


def test_the_hosts_conf_file_says_nothing_of_pods():
    assert not check(with_process(in_conf(gpu_server(2), **NO_PEERS), 900, "kubelet")).alarms


def test_what_cannot_be_seen_is_unchecked():
    assert check(with_files(in_conf(gpu_server(2), **NO_PEERS), {NVLINKS: None})).results[RULE] == "skipped"
    assert check(retitle(with_job(gpu_server(2)), 5000, 5100)).results[RULE] == "skipped"


def test_a_retitled_rank_has_its_launchers_setting():
    server = with_job(with_process(gpu_server(2), 3000, env=NO_PEERS, uid=1000), parent=3000)
    assert check(retitle(server, 5000, 5100)).alarms == {RULE}


def test_the_messages():
    assert_messages(
        RULE,
        in_a_job=check(with_job(gpu_server(2), env=NO_PEERS | {"SLURM_JOB_ID": 7})),
        without_nvlink=check(in_conf(without_nvlink(), **NO_PEERS)),
        shared_memory_too=check(in_conf(gpu_server(2), NCCL_P2P_LEVEL="LOC", NCCL_SHM_DISABLE=1)),
        shared_memory_alone=check(in_conf(without_nvlink(), NCCL_SHM_DISABLE=1)),
        one_channel=check(in_conf(gpu_server(4), NCCL_MAX_NCHANNELS=1)),
        two_channels=check(in_conf(gpu_server(2), NCCL_MAX_CTAS=2)),
        no_nvls=check(in_conf(with_nvswitch(), NCCL_NVLS_ENABLE=0)),
    )
