import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.nccl_logs import info, rank_lines
from tests.rules.results import check_log, severity
from tests.rules.servers import efa_server, on_grace, switchless_server, with_files, with_job, with_plugin

RULE = "nccl-tcp-fallback-live"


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


def test_a_connection_to_a_web_service_is_none_between_ranks(server):
    server.add_job(uses_rdma=False)
    server.files |= {path: text.replace(":C351", ":01BB") for path, text in server.files.items() if "/net/tcp" in path}
    assert not check(server).alarms


def on_tcp(server=None, **job):
    return with_job(server or gpu_server(2), uses_rdma=False, **job)


def logged(*first):
    return check_log(rank_lines("gpu-01", network="Socket", first=first))


@pytest.mark.parametrize(("age", "result"), [(599, "skipped"), (600, "fail")])
def test_a_job_gets_ten_minutes_to_start(age, result):
    assert check(on_tcp(age=age)).results[RULE] == result


def test_a_job_is_as_young_as_its_youngest_rank():
    server = on_tcp()
    server.files["/proc/5100/stat"] = on_tcp(age=30).files["/proc/5100/stat"]
    assert check(server).results[RULE] == "skipped"


def test_one_rank_that_talks_to_another_host_is_enough():
    assert check(with_files(on_tcp(), {"/proc/5000/net/tcp": ""})).results[RULE] == "fail"


def test_another_programs_queue_pairs_do_not_count():
    server = on_tcp()
    server.queue_pairs.append({"ifname": "mlx5_0", "type": "RC", "state": "RTS", "pid": 77})
    assert check(server).results[RULE] == "fail"


def test_a_job_is_unchecked_where_its_rdma_or_nvlink_could_not_be_seen():
    imex, plugin = on_tcp(), gpu_server(2)
    imex.links["/proc/5100/fd/9"] = "/dev/nvidia-caps-imex-channels/channel0"
    servers = on_grace(on_tcp()), imex, on_tcp(efa_server()), on_tcp(plugin, env=with_plugin(plugin, "/opt/other"))
    assert [check(server).results[RULE] for server in servers] == ["skipped"] * 4


def test_tcp_is_no_fallback_without_a_fabric():
    assert check(on_tcp(switchless_server(nic_nodes=()))).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(
        RULE,
        a_running_job=check(on_tcp()),
        one_host_of_a_log=check_log(rank_lines("gpu-01"), rank_lines("gpu-02", network="Socket")),
        switched_off=logged("NCCL_IB_DISABLE set by environment to 1."),
        sockets_asked_for=logged("NCCL_IB_DISABLE set by environment to 0.", "NCCL_NET set by environment to Socket"),
        a_list_that_fits_nothing=logged("NCCL_NET set by environment to IB", "NCCL_IB_HCA set to mlx5_9"),
        no_library=logged("NCCL_IB_HCA set to mlx5", "Failed to open libibverbs.so[.1]"),
        libfabric_on_tcp=check_log(
            rank_lines("gpu-01", network="Libfabric", first=["NET/OFI Selected provider is tcp"])
        ),
        no_proof=check_log([info(host, "Using network Socket") for host in ("gpu-01", "gpu-02")]),
        one_line=check_log([info("gpu-01", "Using network Socket")]),
        an_unknown_plugin=check_log(rank_lines("gpu-01", network="gIB")),
    )


@pytest.mark.parametrize(("is_shared", "result"), [("Y", "fail"), ("N", "skipped")])
def test_a_job_in_its_own_network_is_judged_only_where_rdma_is_shared(is_shared, result):
    server = with_files(on_tcp(), {"/sys/module/ib_core/parameters/netns_mode": f"{is_shared}\n"})
    server.links["/proc/5100/ns/net"] = "net:[2]"
    assert check(server).results[RULE] == result
    assert check(server).results["roce-gid-invalid"] == "skipped"


def test_a_queue_pair_with_no_visible_owner_may_be_the_jobs():
    server = on_tcp()
    server.queue_pairs.append({"ifname": "mlx5_0", "type": "RC", "state": "RTS"})
    assert check(server).results[RULE] == "skipped"


@pytest.mark.parametrize(("ranks", "expected"), [(1, None), (2, "warning")])
def test_hosts_of_a_log_that_each_hold_all_their_ranks_are_separate_jobs(ranks, expected):
    messages = "Using network Socket", f"comm 0x55d0 rank 0 nranks {ranks} cudaDev 0 busId 18000 - Init COMPLETE"
    assert severity(check_log([info(host, message) for host in "ab" for message in messages]), RULE) == expected


def test_one_host_with_proof_makes_the_fallback_of_all_certain():
    proof = info("b", "Channel 00/0 : 0[0] -> 8[0] [receive] via NET/Socket/0")
    assert severity(check_log([info("a", "Using network Socket"), proof]), RULE) == "critical"
