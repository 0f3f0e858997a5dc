import pytest

from tests.builder import LIBRARIES, Server, gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.results import transport
from tests.rules.servers import IBEXT, OFI, changed, efa_server, odd_rail, switchless_server, with_files, with_plugin

RULE = "nccl-tcp-fallback"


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


def test_ibext_has_its_own_switch(server):
    env = with_plugin(server, IBEXT) | {"NCCL_IB_DISABLE": "1"}
    assert transport(check(server, env=env)) == "rdma"
    assert transport(check(server, env=env | {"NCCL_IBEXT_DISABLE": "1"})) == "socket"


def test_an_unknown_plugin_is_never_a_fallback(server):
    result = check(server, env=with_plugin(server, "/opt/other") | {"NCCL_IB_DISABLE": "1"})
    assert (transport(result), result.alarms, result.results["nccl-tcp-fallback"]) == ("unknown", set(), "skipped")


def test_efa_needs_its_plugin_and_the_right_provider():
    server = efa_server()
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


def test_a_job_on_the_host_is_no_container_when_hostcheck_is_confined(server):
    server.add_job()
    server.links["/proc/self/ns/mnt"] = "mnt:[9]"
    server.files[f"{LIBRARIES}/libibverbs.so.1"] = None
    assert "on this host" in check_job_view(server, pid=5000).finding("nccl-tcp-fallback").fix


def without(path, **options):
    return check(with_files(gpu_server(1), {path: None}), **options)


@pytest.mark.parametrize(("uptime", "result"), [(299, "skipped"), (301, "fail")])
def test_the_rdma_driver_gets_time_after_boot_but_a_job_does_not_wait(uptime, result):
    server = with_files(changed(gpu_server(1), uptime=uptime), {"/sys/class/infiniband": None})
    assert (check(server).results[RULE], check_job_view(server).results[RULE]) == (result, "fail")


def test_a_setting_gets_no_time_after_boot():
    assert check(changed(gpu_server(1), uptime=40), env={"NCCL_IB_DISABLE": "1"}).alarms == {RULE}


def test_the_messages():
    efa, management = efa_server(), gpu_server(1, gbps=25)
    assert_messages(
        RULE,
        switched_off=check(changed(gpu_server(1), nccl_conf={"NCCL_IB_DISABLE": 1})),
        sockets_asked_for=check(gpu_server(1), env={"NCCL_NET": "Socket"}),
        an_interface_listed=check(gpu_server(2), env={"NCCL_IB_HCA": "rail0"}),
        another_hosts_list=check(gpu_server(1), env={"NCCL_IB_HCA": "mlx5_7"}),
        every_rail_excluded=check(gpu_server(1), env={"NCCL_IB_HCA": "^mlx5"}),
        only_a_down_rail_listed=check_job_view(odd_rail(state="DOWN"), env={"NCCL_IB_HCA": "mlx5_1"}),
        no_library=without(f"{LIBRARIES}/libibverbs.so.1"),
        no_provider=without(f"{LIBRARIES}/libibverbs"),
        no_node_and_tcp_forbidden=without("/dev/infiniband", env={"NCCL_NET": "IB"}),
        no_driver=without("/sys/class/infiniband"),
        efa_without_its_plugin=check(efa),
        efa_on_tcp=check(efa, env=with_plugin(efa, OFI) | {"FI_PROVIDER": "tcp"}),
        a_job_on_a_host_without_rdma=check_job_view(switchless_server(nic_nodes=())),
        a_host_without_a_fabric=check(management, env={"NCCL_IB_DISABLE": "1"}),
        a_job_on_a_host_without_a_fabric=check_job_view(management, env={"NCCL_IB_DISABLE": "1"}),
    )
