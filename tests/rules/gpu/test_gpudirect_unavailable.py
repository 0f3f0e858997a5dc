import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.nccl_logs import rank_lines
from tests.rules.results import as_json, check_log
from tests.rules.servers import (
    NO_PEERMEM,
    OFI,
    amd_server,
    changed,
    efa_server,
    on_grace,
    shared_switches,
    switchless_server,
    with_files,
    with_nccl,
    with_plugin,
    with_process,
)
from tests.software_hosts import nvidia_server, without_old_place

RULE = "gpudirect-unavailable"


@pytest.mark.parametrize(
    ("module", "kernel", "env", "is_direct"),
    [
        ("Kernel Module", "6.8.0", {}, False),
        ("Open Kernel Module", "6.8.0", {}, True),
        ("Open Kernel Module", "5.4.0", {}, False),
        ("Open Kernel Module", "6.8.0", {"NCCL_DMABUF_ENABLE": "0"}, False),
        ("Open Kernel Module", "6.8.0", {"NCCL_NET_GDR_LEVEL": "0"}, False),
    ],
)
def test_gpudirect_without_peermem_needs_dmabuf(server, module, kernel, env, is_direct):
    server.kernel = kernel
    server.files |= {"/sys/module/nvidia_peermem": None, "/proc/driver/nvidia/version": f"NVRM version: {module} 570.1"}
    assert check(server, env=env).alarms == (set() if is_direct else {"gpudirect-unavailable"})


def test_rccl_reads_its_own_file_and_needs_amds_peer_memory():
    server = amd_server()
    server.nccl_conf = {"NCCL_IB_DISABLE": 1}
    assert check(server).alarms == {"gpudirect-unavailable"}
    server.files["/sys/kernel/mm/memory_peers/amdkfd/version"] = "1.0"
    assert (check(server).alarms, check(server).notes) == (set(), {"nccl-setting-invalid"})


def open_module(kernel):
    files = NO_PEERMEM | {"/proc/driver/nvidia/version": "NVRM version: Open Kernel Module 570.1"}
    return with_files(changed(gpu_server(1), kernel=kernel), files)


def logged(*first, suffix=""):
    return check_log(rank_lines("gpu-01", suffix=suffix, first=first))


@pytest.mark.parametrize(
    ("kernel", "nccl", "is_direct"),
    [("5.12.0", "2.13.4", True), ("5.11.9", "2.13.4", False), ("5.12.0", "2.13.3", False)],
)
def test_dmabuf_takes_linux_5_12_and_nccl_2_13_4(kernel, nccl, is_direct):
    assert as_json(check(with_nccl(open_module(kernel), nccl)))["nccl"]["gpudirect"] is is_direct


@pytest.mark.parametrize(
    ("nodes", "level", "is_direct"),
    [
        *(((0, 1), level, False) for level in ("PXB", "2", "PXN", "NODE")),
        *(((0, 1), level, True) for level in ("PHB", "3", "SYS")),
        *(((0,), level, level not in ("PHB", "3")) for level in ("PHB", "3", "SYS", "4", "9")),
    ],
)
def test_the_level_must_reach_every_gpus_nic(nodes, level, is_direct):
    result = check(switchless_server(nodes), env={"NCCL_NET_GDR_LEVEL": level})
    assert as_json(result)["nccl"]["gpudirect"] is is_direct


@pytest.mark.parametrize(
    ("nccl", "env", "is_direct"),
    [("2.27.3", {}, True), ("2.27.2", {}, False), ("2.27.3", {"NCCL_NET_GDR_LEVEL": "PXB"}, False)],
)
def test_grace_reaches_its_sockets_nics_by_default_from_nccl_2_27_3(nccl, env, is_direct):
    assert as_json(check(with_nccl(on_grace(switchless_server()), nccl), env=env))["nccl"]["gpudirect"] is is_direct


def test_on_efa_it_is_unchecked_with_or_without_a_module():
    server = with_files(efa_server(), NO_PEERMEM)
    result = check(server, env=with_plugin(server, OFI))
    assert (result.results[RULE], as_json(result)["nccl"]["gpudirect"]) == ("skipped", None)
    assert check(with_process(server, 700, "kubelet")).results[RULE] == "skipped"


def test_the_messages():
    geforce = with_files(gpu_server(1), NO_PEERMEM)
    geforce.gpus[0].pci.class_id = 0x0300
    assert_messages(
        RULE,
        no_module=check(with_files(gpu_server(1), NO_PEERMEM)),
        an_old_kernel=check(open_module("5.4.0")),
        amd=check(amd_server()),
        geforce=check(geforce),
        switched_off=check(gpu_server(2), env={"NCCL_NET_GDR_LEVEL": "0"}),
        far_nics=check_job_view(switchless_server(nic_nodes=(0,))),
        a_log=logged(),
        a_log_without_kernel_support=logged("NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"),
        a_log_with_a_level=logged("NCCL_NET_GDR_LEVEL set by environment to LOC"),
        a_log_with_some_direct=logged("Channel 01/0 : 0[0] -> 8[0] [receive] via NET/IB/1", suffix="/GDRDMA"),
        a_log_with_only_sends=logged("Channel 01/0 : 0[0] -> 8[0] [send] via NET/IB/1", suffix="/GDRDMA"),
        a_log_without_connections=check_log(
            rank_lines("gpu-01", channels=0), rank_lines("gpu-02", network="gIB", suffix="")
        ),
    )


def test_tcp_and_a_job_on_one_host_need_no_gpudirect():
    results = [
        check(with_files(gpu_server(1), NO_PEERMEM), env={"NCCL_IB_DISABLE": "1"}).report.outcome,
        check(with_files(shared_switches(nics=(1,), gpus=0), NO_PEERMEM)).report.outcome,
        check_log(rank_lines("gpu-01", nodes=1)),
        check_log(rank_lines("gpu-01", network="Socket")),
    ]
    assert {each.result for outcome in results for each in outcome.checks if each.rule == RULE} == {"not-applicable"}


@pytest.mark.parametrize(("env", "result"), [({}, "skipped"), ({"NCCL_DMABUF_ENABLE": "1"}, "pass")])
def test_rccl_is_sure_to_use_dmabuf_only_when_told_to(env, result):
    server = with_files(
        amd_server(), {"/boot/config-6.8.0-60-generic": "CONFIG_DMABUF_MOVE_NOTIFY=y\nCONFIG_PCI_P2PDMA=y\n"}
    )
    assert check(server, env=env).results[RULE] == result


def test_one_gpu_whose_path_is_not_known_leaves_the_answer_open():
    server = gpu_server(1)
    far = server.add_gpu(server.root_port())
    result = check(with_files(server, {f"{far.pci.folder}/numa_node": None}))
    assert (result.results[RULE], as_json(result)["nccl"]["gpudirect"]) == ("skipped", None)


@pytest.mark.parametrize(("release", "is_found"), [("2.22.3", False), ("2.23.4", True)])
def test_only_newer_releases_find_the_module_at_its_new_place(release, is_found):
    server = without_old_place(nvidia_server())
    assert as_json(check(with_nccl(server, release)))["nccl"]["gpudirect"] is is_found
