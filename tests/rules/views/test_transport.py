import pytest

from tests.builder import LIBRARIES, gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_golden
from tests.rules.results import as_json, transport
from tests.rules.servers import IBEXT, OFI, efa_server, odd_rail, with_files, with_plugin, with_process


@pytest.fixture
def steps(hostcheck, tmp_path):
    def run(name, server, env):
        arguments = [word for variable in env.items() for word in ("--env", "=".join(variable))]
        out = hostcheck("nccl", "--from", server.write(tmp_path / name), *arguments).out
        return "\n".join([f"# {name}", out.splitlines()[1], out.split("\n\n")[1].rstrip(), ""])

    return run


def test_the_steps_say_how_nccl_comes_to_its_network(steps):
    ibext, efa, other = gpu_server(1), efa_server(), gpu_server(1)
    cases = {
        "IBext": (ibext, with_plugin(ibext, IBEXT)),
        "EFA": (efa, with_plugin(efa, OFI)),
        "an unknown plugin": (other, with_plugin(other, "/opt/other")),
        "no plugin allowed, and a node missing": (
            with_files(gpu_server(2), {"/dev/infiniband/uverbs1": None}),
            {"NCCL_NET": "IB"},
        ),
        "a plugin without its library": (
            with_files(gpu_server(1), {f"{OFI}/libnccl-net.so": ""}),
            {"LD_LIBRARY_PATH": OFI},
        ),
        "no provider": (with_files(gpu_server(1), {f"{LIBRARIES}/libibverbs": None}), {}),
    }
    assert_golden("rules/views/transport.txt", "\n".join(steps(name, *case) for name, case in cases.items()))


def test_what_only_a_plugin_knows_is_unknown():
    verbs, efa = gpu_server(1), efa_server()
    assert transport(check(verbs, env=with_plugin(verbs, OFI))) == "unknown"
    assert transport(check(efa, env=with_plugin(efa, OFI) | {"FI_PROVIDER": "verbs"})) == "unknown"
    assert transport(check(gpu_server(1), env={"NCCL_NET": "gIB"})) == "unknown"


def test_any_plugin_beside_efa_and_libfabric_is_taken_for_efas():
    server = efa_server()
    assert transport(check(server, env=with_plugin(server, "/opt/other"))) == "rdma"


def test_forcing_ib_passes_over_a_plugin():
    server = gpu_server(1)
    assert transport(check(server, env=with_plugin(server, "/opt/other") | {"NCCL_NET": "ib"})) == "rdma"


def test_a_nic_without_a_provider_is_left_out_and_the_others_stay():
    server = odd_rail()
    server.nics[1].pci.driver = "bnxt_en"
    assert as_json(check(server))["nccl"] == {"transport": "rdma", "devices": ["mlx5_0", "mlx5_2"], "gpudirect": False}


def test_under_kubelet_a_job_is_still_judged():
    server = with_process(with_files(gpu_server(1), {"/sys/class/infiniband": None}), 700, "kubelet")
    assert (transport(check(server)), transport(check_job_view(server))) == ("unknown", "socket")


def test_a_pod_that_sees_only_the_bare_card_is_told_to_ask_for_a_network():
    server = with_files(gpu_server(1), {"/sys/class/infiniband/mlx5_0": None})
    assert "the NICs have no RDMA device" in check_job_view(server).finding("nccl-tcp-fallback").what
    server.files["/etc/hosts"] = "# Kubernetes-managed hosts file.\n"
    assert "the pod has no RDMA device" in check_job_view(server).finding("nccl-tcp-fallback").what
