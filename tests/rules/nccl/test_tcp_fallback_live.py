import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.job_hosts import GB, NCCL, SS, add_rank, carry, connect, hold_queue_pair, without_bytes
from tests.nccl_logs import info, rank_lines
from tests.rules.results import as_json, check_log, severity
from tests.rules.servers import efa_server, on_grace, switchless_server, with_files, with_job, with_plugin

RULE = "nccl-tcp-fallback-live"


def test_a_job_without_queue_pairs_has_fallen_back(server):
    server.add_job(uses_rdma=False)
    assert check(server).subjects("nccl-tcp-fallback-live") == {f"pid:{5000 + 100 * rank}" for rank in range(4)}


@pytest.mark.parametrize(
    ("job", "result"),
    [({}, "pass"), ({"hosts": 1, "uses_rdma": False}, "not-applicable")],
)
def test_jobs_that_raise_no_alarm(server, job, result):
    server.add_job(**job)
    assert check(server).results["nccl-tcp-fallback-live"] == result


def test_tasks_that_never_talk_to_another_host_have_not_fallen_back(server):
    server.add_job(uses_rdma=False)
    server.files |= {path: "" for path in server.files if path.endswith("/net/tcp")}
    assert not check(without_bytes(server)).alarms


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": 0, "SLURM_STEP_NUM_NODES": 2},
        {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_SIZE": 4},
    ],
)
def test_slurm_and_open_mpi_jobs_are_found(server, variables):
    add_rank(server, 4000, variables)
    assert check(without_bytes(server)).subjects("nccl-tcp-fallback-live") == {"pid:4000"}


def test_a_connection_to_a_web_service_is_none_between_ranks(server):
    server.add_job(uses_rdma=False)
    server.files |= {path: text.replace(":C351", ":01BB") for path, text in server.files.items() if "/net/tcp" in path}
    assert not check(without_bytes(server)).alarms


def on_tcp(server=None, **job):
    """As an older snapshot shows it."""
    return without_bytes(with_job(server or gpu_server(2), uses_rdma=False, **job))


SIZES = {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2}
VERBS = ["/dev/nvidia0", "/dev/infiniband/uverbs0"]


def one_rank(server=None, **rank):
    return add_rank(server or gpu_server(2), 4000, SIZES, **rank)


@pytest.mark.parametrize(("sent", "result"), [((1 << 30) - 1, "skipped"), (1 << 30, "fail")])
def test_a_gibibyte_on_tcp_is_proof_however_young_the_job(sent, result):
    assert check(one_rank(sent=sent, age=30)).results[RULE] == result


@pytest.mark.parametrize(
    "connection",
    [
        {"received": 60 * GB, "port": 9000},
        {"sent": 60 * GB, "here": "192.0.2.10:8000"},
        {"sent": 60 * GB, "there": "192.0.2.10"},
        {"sent": 60 * GB, "received": 50 * GB},
    ],
)
def test_connections_unlike_nccls_prove_nothing(connection):
    assert not check(connect(one_rank(sent=900), 4000, **connection)).alarms


def test_a_port_that_several_ranks_use_is_a_services():
    server = add_rank(one_rank(sent=900), 4100, SIZES, sent=900)
    assert check(connect(server, 4000, received=60 * GB, port=50051)).alarms == {RULE}
    assert not check(connect(server, 4100, received=60 * GB, port=50051)).alarms


def test_the_hosts_own_range_of_free_ports_counts():
    server = connect(one_rank(sent=900), 4000, sent=60 * GB, here="192.0.2.10:12000", port=13000)
    assert not check(server).alarms
    assert check(with_files(server, {"/proc/sys/net/ipv4/ip_local_port_range": "10000\t65000\n"})).alarms == {RULE}


@pytest.mark.parametrize(("age", "result"), [(30, "skipped"), (3600, "not-applicable")])
def test_a_job_before_its_first_collective_is_quiet(age, result):
    assert check(one_rank(maps=[NCCL], age=age)).results[RULE] == result


def test_queue_pairs_alone_pass_no_job():
    assert check(without_bytes(with_job(gpu_server(2)))).results[RULE] == "skipped"


def beside_queue_pairs(on_tcp, on_rails, seconds=60):
    before = hold_queue_pair(one_rank(), 4000)
    carry(before.nics[0], 900 * GB)
    after = later(before, seconds)
    after.files[SS] = after.files[SS].replace(str(60 * GB), str(60 * GB + on_tcp))
    carry(after.nics[0], on_rails)
    carry(after.nics[1], 900 * GB)  # not the job's
    return before, after


@pytest.mark.parametrize(
    ("on_tcp", "on_rails", "result"),
    [(70 * GB, 0, "fail"), (70 * GB, 7 * GB, "fail"), (70 * GB, 8 * GB, "pass"), (0, GB, "pass"), (0, 0, "skipped")],
)
def test_beside_queue_pairs_the_rails_decide(on_tcp, on_rails, result):
    before, after = beside_queue_pairs(on_tcp, on_rails)
    assert check(after, since=before).results[RULE] == result
    assert check(after).results[RULE] == "skipped"


@pytest.mark.parametrize(("on_tcp", "result"), [(70 * GB, "skipped"), (0, "pass")])
def test_a_neighbours_bytes_on_its_rail_pass_no_job(on_tcp, result):
    before, after = beside_queue_pairs(on_tcp, 900 * GB)
    assert check(hold_queue_pair(after, 7000), since=before).results[RULE] == result


@pytest.mark.parametrize(("sent", "subjects"), [(60 * GB, {"slurm:7", "pid:4100"}), (900, set())])
def test_one_step_on_tcp_is_not_hidden_by_another_on_rdma(server, sent, subjects):
    hold_queue_pair(add_rank(server, 4000, SIZES | {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0}, sent=900), 4000)
    carry(server.nics[0], 900 * GB)
    add_rank(server, 4100, SIZES | {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 1}, sent=sent)
    assert check(server).subjects(RULE) == subjects


@pytest.mark.parametrize(("hosts", "alarms"), [(2, {RULE}), (3, set())])
def test_a_port_that_several_hosts_listen_on_is_a_services(hosts, alarms):
    server = one_rank(sent=900)
    for number in range(hosts):
        connect(server, 4000, received=60 * GB, there=f"192.0.2.{70 + number}", port=50051)
    assert check(server).alarms == alarms


@pytest.mark.parametrize(("world", "alarms"), [(2, {RULE}), (4, set())])
def test_a_size_below_the_ranks_that_are_here_does_not_confine_a_job_to_the_host(server, world, alarms):
    for pid in range(4000, 4400, 100):
        connect(add_rank(server, pid, {"RANK": 0, "WORLD_SIZE": world}), pid, received=60 * GB)
    assert check(server).alarms == alarms


def test_rails_that_never_carried_as_much_need_no_earlier_reading():
    assert check(hold_queue_pair(one_rank(), 4000)).results[RULE] == "fail"


def test_unattended_one_interval_on_tcp_may_be_a_checkpoint():
    state, results = None, []
    for minute in range(3):
        _, server = beside_queue_pairs(70 * GB * minute, 0, 60 * minute)
        result = check(server, state=state, track="timer")
        state = result.state
        results.append(result.results[RULE])
    assert results == ["skipped", "skipped", "fail"]


def test_on_efa_an_open_device_and_libfabric_show_rdma():
    libraries = [NCCL, "/dev/shm/nccl-a", "/opt/amazon/lib/libfabric.so.1", "/opt/ofi/libnccl-net.so"]
    assert check(one_rank(efa_server(), sent=900, maps=libraries, opens=VERBS)).results[RULE] == "pass"
    assert check(one_rank(efa_server())).results[RULE] == "fail"


def test_a_rank_in_its_own_network_is_not_passed_by_the_hosts_connections():
    server = hold_queue_pair(one_rank(), 4000)
    server.links["/proc/4000/ns/net"] = "net:[2]"
    assert check(with_files(server, {SS: ""})).results[RULE] == "skipped"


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
        a_running_job=check(with_job(gpu_server(2), uses_rdma=False, env={"SLURM_JOB_ID": 4711})),
        with_a_cause=check(with_job(gpu_server(2), uses_rdma=False, env={"NCCL_IB_DISABLE": 1})),
        beside_idle_queue_pairs=check(beside_queue_pairs(70 * GB, 0)[1], since=beside_queue_pairs(0, 0)[0]),
        with_no_bytes_to_see=check(on_tcp()),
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


@pytest.mark.parametrize(("world", "route"), [(2, "none"), (4, "unknown")])
def test_a_rank_without_connections_needs_no_network_unless_its_job_spans_hosts(world, route):
    server = add_rank(gpu_server(2), 4000, SIZES | {"WORLD_SIZE": world})
    server.files |= {SS: "", "/proc/4000/net/tcp": ""}
    result = check(server)
    assert ([job["transport"] for job in as_json(result)["jobs"]], result.alarms) == ([route], set())
