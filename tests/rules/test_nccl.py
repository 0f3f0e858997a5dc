import pytest

from hostcheck.rules.views.fabric.suggestion import suggest
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices
from tests.builder import LIBRARIES, Server, gpu_server
from tests.checking import check, check_job_view

IBEXT = "/opt/hpcx/nccl_rdma_sharp_plugin/lib"
OFI = "/opt/amazon/ofi-nccl/lib"


@pytest.fixture
def server():
    return gpu_server(4)


def transport(result):
    views = result.report.views
    return views[TransportChoices].of(views[NcclSetups].all[0]).transport.assuming("unknown")


def with_plugin(server, folder):
    server.files |= {f"{folder}/libnccl-net.so": "", f"{LIBRARIES}/libfabric.so.1": ""}
    return {"LD_LIBRARY_PATH": folder}


@pytest.mark.parametrize(
    ("env", "lost", "cause"),
    [
        ({"NCCL_IB_DISABLE": "1"}, None, "switched off"),
        ({"NCCL_NET": "socket"}, None, "asks for sockets"),
        ({"NCCL_IB_HCA": "rail0"}, None, "selects no active port"),
        ({}, f"{LIBRARIES}/libibverbs.so.1", "libibverbs is not installed"),
        ({}, f"{LIBRARIES}/libibverbs", "no provider"),
        ({}, "/dev/infiniband", "device node"),
        ({}, "/sys/class/infiniband", "no RDMA device"),
    ],
)
def test_each_silent_fallback_is_named(server, env, lost, cause):
    server.files |= {lost: None} if lost else {}
    result = check(server, env=env)
    assert (result.alarms, transport(result)) == ({"nccl-tcp-fallback"}, "socket")
    assert cause in result.finding("nccl-tcp-fallback").what


def test_a_forbidden_device_node_is_as_good_as_none():
    server = gpu_server(1)
    server.files["/queries/forbidden_nodes.json"] = '["uverbs0"]'
    assert "denied" in check_job_view(server).finding("nccl-tcp-fallback").evidence[0]


def test_a_host_without_rdma_has_nothing_to_fall_back_from():
    server = Server()
    server.add_gpu(server.root_port())
    assert (check(server).findings, transport(check(server))) == ((), "socket")


def test_the_environment_beats_the_users_file_which_beats_the_systems(server):
    server.nccl_conf["NCCL_IB_DISABLE"] = 1
    server.add_process("self", env={"HOME": "/home/ada"})
    server.files["/home/ada/.nccl.conf"] = "NCCL_IB_DISABLE=0\n"
    assert transport(check(server)) == "rdma"
    assert transport(check(server, env={"NCCL_IB_DISABLE": "1"})) == "socket"
    assert transport(check(server, env={"NCCL_CONF_FILE": "/missing"})) == "socket"


def test_ibext_has_its_own_switch(server):
    env = with_plugin(server, IBEXT) | {"NCCL_IB_DISABLE": "1"}
    assert transport(check(server, env=env)) == "rdma"
    assert transport(check(server, env=env | {"NCCL_IBEXT_DISABLE": "1"})) == "socket"


def test_an_unknown_plugin_is_never_a_fallback(server):
    result = check(server, env=with_plugin(server, "/opt/other") | {"NCCL_IB_DISABLE": "1"})
    assert (transport(result), result.alarms, result.results["nccl-tcp-fallback"]) == ("unknown", set(), "skipped")


def test_efa_needs_its_plugin_and_the_right_provider():
    server = gpu_server(2, link_layer="Unknown", address=None)
    for nic in server.nics:
        nic.pci.driver = "efa"
    server.files[f"{LIBRARIES}/libibverbs/libefa-rdmav34.so"] = ""
    assert "EFA needs its plugin" in check(server).finding("nccl-tcp-fallback").what
    env = with_plugin(server, OFI)
    assert (transport(check(server, env=env)), check(server, env=env).alarms) == ("rdma", set())
    assert transport(check(server, env=env | {"FI_PROVIDER": "tcp"})) == "socket"


def test_under_kubelet_the_hosts_libraries_predict_nothing(server):
    server.files[f"{LIBRARIES}/libibverbs.so.1"] = None
    server.add_process(700, "kubelet")
    assert check(server).results["nccl-tcp-fallback"] == "skipped"
    server.files["/sys/module/nvidia_peermem"] = None
    assert check(server).alarms == {"gpudirect-unavailable"}


def test_a_container_is_read_through_its_own_root_and_links(server):
    server.add_job()
    del server.links["/proc/5000/root"]
    root = "/proc/5000/root"
    server.files |= {f"{root}/opt/v/libibverbs.so.1": "", f"{root}/opt/v/libibverbs/libmlx5-rdmav34.so": ""}
    server.links |= {f"{root}/usr/lib64": "/opt/v", "/proc/5000/ns/mnt": "mnt:[2]"}
    assert "device node" in check_job_view(server, pid=5000).finding("nccl-tcp-fallback").what
    server.files |= {f"{root}/dev/infiniband/uverbs{number}": "" for number in range(4)}
    assert not check_job_view(server, pid=5000).alarms


def test_a_job_without_queue_pairs_has_fallen_back(server):
    server.add_job(uses_rdma=False)
    assert check(server).subjects("nccl-tcp-fallback-live") == {f"pid:{5000 + 100 * rank}" for rank in range(4)}


@pytest.mark.parametrize(
    ("job", "result"),
    [({}, "pass"), ({"hosts": 1, "uses_rdma": False}, "not-applicable"), ({"age": 30, "uses_rdma": False}, "skipped")],
)
def test_jobs_that_raise_no_alarm(server, job, result):
    server.add_job(**job)
    assert check(server).results["nccl-tcp-fallback-live"] == result


def test_tasks_that_never_talk_to_another_host_have_not_fallen_back(server):
    server.add_job(uses_rdma=False)
    server.files |= {path: "" for path in server.files if path.endswith("/net/tcp")}
    assert not check(server).alarms


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": 0, "SLURM_STEP_NUM_NODES": 2},
        {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_SIZE": 4},
    ],
)
def test_slurm_and_open_mpi_jobs_are_found(server, variables):
    server.add_process(4000, env=variables, maps=["/usr/lib/libnccl.so.2"])
    assert check(server).subjects("nccl-tcp-fallback-live") == {"pid:4000"}


def test_a_list_that_leaves_out_a_rail_is_one_finding(server):
    result = check(server, env={"NCCL_IB_HCA": "^mlx5_2"})
    assert [finding.rule for finding in result.findings] == ["nccl-hca-selection"]
    assert "NCCL_IB_HCA==mlx5_0,mlx5_1,mlx5_2,mlx5_3" in result.findings[0].fix


def test_a_job_on_one_gpu_needs_only_its_nic(server):
    assert not check_job_view(server, env={"CUDA_VISIBLE_DEVICES": "2", "NCCL_IB_HCA": "mlx5_2"}).alarms


def test_an_absent_list_that_mixes_link_layers_is_a_note_for_the_host_and_an_alarm_for_a_job():
    server = gpu_server(2, link_layer="InfiniBand")
    server.add_nic(server.root_port(), model=0x101D, gbps=100)
    assert (check(server).alarms, check(server).notes) == (set(), {"nccl-hca-selection"})
    assert check_job_view(server).alarms == {"nccl-hca-selection"}


@pytest.mark.parametrize(("value", "severity"), [("eth9", "critical"), ("^docker", "warning")])
def test_the_bootstrap_interface_must_reach_other_hosts(server, value, severity):
    assert check(server, env={"NCCL_SOCKET_IFNAME": value}).finding("nccl-socket-interface").severity == severity


@pytest.mark.parametrize(
    "lines",
    [
        "NCCL_P2P_DISABLE=true",
        'NCCL_IB_TIMEOUT="22"',
        "NCCL_IB_TIMEOUT=022",
        "export NCCL_IB_TIMEOUT=22",
        " NCCL_IB_TIMEOUT=22",
        "NCCL_IB_TIMEOUT = 22",
        "\ufeffNCCL_IB_TIMEOUT=22",
        "NCCL_IB_TIMEOUT=22\nNCCL_IB_TIMEOUT=18",
        "NCCL_NET_GDR_LEVEL=NODE",
        "NCCL_IB_HCA=mlx5_0, mlx5_1",
        "NCCL_SOCKET_IFNAME=eno1 # management",
        "NCCL_NET=InfiniBand",
        "NCCL_SOCKET_IFNAMES=eno1",
        "NCCL_IB_HAC=mlx5_0",
        "RCCL_IB_GID_INDEX=3",
        "NCCL_TOPO_FILE=/missing.xml",
    ],
)
def test_lines_that_nccl_misreads(server, lines):
    server.files["/etc/nccl.conf"] = lines
    assert "nccl-setting-invalid" in check(server).alarms


@pytest.mark.parametrize(
    "lines",
    ["NCCL_IB_TIMEOUT=22 # long", "NCCL_IB_TC=0x6a", "NCCL_IB_DISABLE=false", "# export NCCL_X=1", "NCCL_NET=IB\r\n"],
)
def test_lines_that_nccl_reads_as_meant(server, lines):
    server.files["/etc/nccl.conf"] = f"NCCL_IBEXT_DISABLE=1\nNCCL_IB_GDR_LEVEL=PXB\nNCCL_IB_ECE_ENABLE=1\n{lines}"
    assert not check(server).alarms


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
    server = Server()
    switch = server.switch()
    server.add_gpu(switch, vendor=0x1002, class_id=0x1200, driver="amdgpu")
    server.add_nic(switch, link_layer="InfiniBand")
    server.nccl_conf = {"NCCL_IB_DISABLE": 1}
    assert check(server).alarms == {"gpudirect-unavailable"}
    server.files["/sys/kernel/mm/memory_peers/amdkfd/version"] = "1.0"
    assert (check(server).alarms, check(server).notes) == (set(), {"nccl-setting-invalid"})


@pytest.mark.parametrize(
    "wrong",
    [
        {},
        {"NCCL_IB_DISABLE": 1, "NCCL_NET": "Socket", "NCCL_IB_HCA": "rail0", "NCCL_SOCKET_IFNAME": "lo"},
        {"NCCL_IB_GID_INDEX": 1, "NCCL_IB_TC": 160, "NCCL_NET_GDR_LEVEL": "LOC", "NCCL_IB_ADDR_FAMILY": "AF_INET6"},
    ],
)
def test_suggested_settings_give_no_finding(server, wrong):
    server.add_nic(server.root_port(), model=0x101D, gbps=100)
    server.nccl_conf = wrong
    settings = {each.name: each.value for each in suggest(check_job_view(server).report.views)}
    assert check_job_view(server, env=settings).findings == check(server, env=settings).findings == ()


def test_a_job_on_the_host_is_no_container_when_hostcheck_is_confined(server):
    server.add_job()
    server.links["/proc/self/ns/mnt"] = "mnt:[9]"
    server.files[f"{LIBRARIES}/libibverbs.so.1"] = None
    assert "on this host" in check_job_view(server, pid=5000).finding("nccl-tcp-fallback").fix


@pytest.mark.parametrize(
    "inherited",
    [
        {"SLURM_JOB_ID": 7, "SLURM_NNODES": 2, "SLURM_PROCID": 0, "SLURM_LOCALID": 0},
        {"SLURM_NNODES": 2, "SLURM_PROCID": 0, "MASTER_ADDR": "gpu-01"},
        {"RANK": 0, "WORLD_SIZE": 64, "MASTER_ADDR": "a-pods-service"},
    ],
)
def test_torchrun_itself_is_no_rank(server, inherited):
    torchrun = {"env": inherited, "cpus": "8-15", "maps": ["/opt/libnccl.so.2", "/opt/libtorch_cuda.so"]}
    server.add_process(4000, **torchrun)
    assert not check(server).alarms  # it waits for the other hosts
    server.add_process(4000, **torchrun, opens=["/dev/nvidia0"])  # it has counted the GPUs
    server.add_job(
        env={name: inherited[name] for name in inherited if "SLURM" in name} | {"MASTER_ADDR": "gpu-01"}, parent=4000
    )
    assert not check(server).alarms and not check_job_view(server, pid=4000).alarms
    server.queue_pairs.clear()
    assert check(server).subjects("nccl-tcp-fallback-live") == {
        f"pid:{5000 + 100 * n}" for n in range(len(server.gpus))
    }


def test_a_connection_to_a_web_service_is_none_between_ranks(server):
    server.add_job(uses_rdma=False)
    server.files |= {path: text.replace(":C351", ":01BB") for path, text in server.files.items() if "/net/tcp" in path}
    assert not check(server).alarms
