from ipaddress import ip_address

import pytest

from hostcheck.collectors.libraries import UCX as UCX_ROW
from hostcheck.collectors.nic.rdma_records import ROCE_V1, ROCE_V2, Gid
from hostcheck.outputs.commands import nccl as nccl_output
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from hostcheck.rules.views.transports.lists import admits, allowed_transports
from hostcheck.rules.views.transports.uses import LibraryUses
from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.job_hosts import GB, POOL, connect, hold_queue_pair, retitle
from tests.rules.results import as_json, check_log, severity
from tests.transfer_hosts import MOONCAKE, MPI, NIXL, SITE, TWO_HOSTS, UCX, in_a_rack, serving

RULE, OF_NCCL = "transfer-tcp-fallback", "nccl-tcp-fallback-live"
NO_RDMA = {"UCX_TLS": "cuda_copy,cuda_ipc,tcp"}


def transports(result):
    (job,) = as_json(result)["jobs"]
    return {each["library"]: each["transport"] for each in job["libraries"]}


def test_messages():
    assert_messages(
        RULE,
        no_devices=check(serving(NIXL, received=60 * GB, has_rdma=False)),
        forced=check(serving(MOONCAKE, {"MC_FORCE_TCP": 0})),
        cannot_connect=check(serving(NIXL, {"UCX_TLS": "rc_verbs,cuda"})),
    )


@pytest.mark.parametrize(
    ("maps", "env", "received", "expected"),
    [
        (NIXL, {}, 4000, None),
        (NIXL, NO_RDMA, 0, None),
        (NIXL, NO_RDMA, 4000, "warning"),
        (NIXL, NO_RDMA, 2 * GB, "critical"),
        (NIXL, {"UCX_TLS": "tcp,cuda_copy"}, 0, "warning"),
        (NIXL, {"UCX_NET_DEVICES": "mlx5"}, 0, "warning"),
        (NIXL, {"UCX_NET_DEVICES": "mlx5_0:1"}, 4000, None),
        (MPI, NO_RDMA, 4000, None),
        (MPI, NO_RDMA, 2 * GB, "critical"),
        (UCX[:1], NO_RDMA, 2 * GB, None),
        (MOONCAKE, {"MC_TE_FILTERS": "mlx5_9"}, 0, "warning"),
        (MOONCAKE, NO_RDMA | {"MC_IB_TC": 106}, 2 * GB, None),
    ],
)
def test_each_library_is_judged_by_its_own_settings(maps, env, received, expected):
    result = check(serving(maps, env, received=received))
    assert (severity(result, RULE), result.alarms - {RULE}) == (expected, set())


def test_mooncakes_bytes_are_known_by_its_ports():
    result = check(serving(MOONCAKE, received=2 * GB, port=15484))
    assert severity(result, RULE) == "critical" and transports(result) == {"nccl": "none", "mooncake": "socket"}
    assert as_json(result)["jobs"][0]["tcp_bytes"] == 2 * GB


def test_nccl_is_not_blamed_for_the_bytes_of_a_library_that_has_no_rdma():
    result = check(serving([*NIXL, POOL], NO_RDMA, received=60 * GB))
    assert result.alarms == {RULE} and transports(result) == {"nccl": "none", "nixl": "socket"}
    result = check(hold_queue_pair(serving([*NIXL, POOL], NO_RDMA | TWO_HOSTS, received=60 * GB), 4000))
    assert result.alarms == {RULE} and transports(result) == {"nccl": "rdma", "nixl": "socket"}


def test_a_library_that_has_rdma_is_not_blamed_for_nccls_bytes():
    result = check(serving([*NIXL, POOL], TWO_HOSTS | {"NCCL_IB_DISABLE": 1}, received=60 * GB))
    assert RULE not in result.alarms and transports(result) == {"nccl": "socket", "nixl": "rdma"}


def test_both_are_named_if_neither_has_rdma():
    result = check(serving([*NIXL, POOL], TWO_HOSTS, received=60 * GB, has_rdma=False))
    assert "NIXL (over UCX) or NCCL moved" in result.finding(RULE).what
    assert any("NIXL" in line for line in result.finding(OF_NCCL).evidence)


def test_one_listener_may_serve_several_hosts():
    server = serving(NIXL, NO_RDMA)
    for peer in ("192.0.2.11", "192.0.2.12"):
        connect(server, 4000, sent=GB, there=peer, here="192.0.2.10:41000")
    assert severity(check(server), RULE) == "critical"


def test_a_rack_needs_no_rdma_but_only_with_its_channel():
    assert not check(in_a_rack(serving(NIXL, NO_RDMA, received=4000))).alarms
    assert check(in_a_rack(serving(NIXL, NO_RDMA, received=4000), has_channel=False)).alarms == {RULE}


def test_a_later_conf_file_wins_and_the_environment_beats_all():
    server = serving(NIXL, {"HOME": "/home/a"})
    server.files |= {"/opt/ucx/etc/ucx/ucx.conf": "UCX_TLS=rc,cuda\n", "/home/a/ucx.conf": "UCX_TLS = tcp\n"}
    assert "in /home/a/ucx.conf, line 1" in check(server).finding(RULE).fix
    assert not check(serving(NIXL, {"HOME": "/home/a", "UCX_TLS": "all"}, server=server)).alarms


def test_blanked_variables_are_no_pass():
    assert check(retitle(serving(NIXL), 4000)).results[RULE] == "skipped"
    assert severity(check(retitle(serving(NIXL, received=2 * GB, has_rdma=False), 4000)), RULE) == "critical"


def test_a_missing_gpu_module_shows_without_the_variables():
    assert check(retitle(serving([*UCX[:2], NIXL[-1]]), 4000)).alarms == {"gpudirect-unavailable"}


@pytest.mark.parametrize(("release", "alarms"), [("0.3.9", True), ("0.3.11", True), ("0.3.12.post1", False)])
def test_older_mooncake_takes_a_link_local_gid_on_an_ipv6_rail(release, alarms):
    addresses = ("fe80::1", "fe80::1", "2001:db8::1", "2001:db8::1")
    table = {at: Gid(ip_address(each).packed, (ROCE_V1, ROCE_V2)[at % 2]) for at, each in enumerate(addresses)}
    server = serving(MOONCAKE)
    server.files[f"{SITE}/mooncake_transfer_engine-{release}.dist-info/METADATA"] = ""
    (use,) = check(server).report.views[LibraryUses].all
    chosen = choose_gid(table, "Ethernet", use.setup.settings, use.setup.environment.version)
    assert table[chosen].is_routable_v2 != alarms


def test_the_gid_rule_names_the_librarys_variable():
    assert "Set UCX_IB_GID_INDEX=" in check(serving(NIXL, {"UCX_IB_GID_INDEX": 0})).finding("roce-gid-invalid").fix
    assert not check(serving(NIXL, {"UCX_IB_GID_INDEX": "auto", "NCCL_IB_GID_INDEX": 0})).alarms
    assert "Set MC_GID_INDEX=" in check(serving(MOONCAKE, {"NCCL_IB_GID_INDEX": 0})).finding("roce-gid-invalid").fix


def test_the_class_rule_knows_each_librarys_default():
    def on_a_port_that_leaves_the_class_to_jobs(maps):
        server = serving(maps, server=gpu_server(2, forced_class=None))
        server.nccl_conf["NCCL_IB_TC"] = 106
        return check(server)

    assert not on_a_port_that_leaves_the_class_to_jobs(NIXL).alarms
    assert "MC_IB_TC=106" in on_a_port_that_leaves_the_class_to_jobs(MOONCAKE).finding("pfc-priority-mismatch").fix


@pytest.mark.parametrize(("maps", "env"), [([*UCX[:2], NIXL[-1]], {}), (NIXL, {"UCX_TLS": "rc,tcp"})])
def test_ucx_needs_a_transport_for_gpu_memory(maps, env):
    assert check(serving(maps, env)).alarms == {"gpudirect-unavailable"}


def test_nccl_follows_each_librarys_choice():
    report = check_job_view(serving([*NIXL, *MOONCAKE], NO_RDMA), pid=4000).report
    text = " ".join(nccl_output.as_text(report, Screen()).split())
    assert "NIXL (over UCX) cannot use RDMA. ok library UCX" in text and "Mooncake can use RDMA on mlx5_" in text


@pytest.mark.parametrize(
    ("text", "has_rdma", "can_connect"),
    [("^ib", False, True), ("^rc", True, True), ("RC", False, False), ("\\rc", False, False), ("rc_v", True, True)],
)
def test_lists_of_transports(text, has_rdma, can_connect):
    allowed = allowed_transports(UCX_ROW.transports, text)
    assert (bool(allowed.rdma), allowed.can_connect) == (has_rdma, can_connect)


def test_lists_of_devices():
    assert all(admits(text, "mlx5_1", 1) for text in ("all", "mlx5_1", "mlx5_[0-3]:1", "^mlx5_10", "a,mlx5_1:1:2"))
    assert not any(admits(text, "mlx5_1", 1) for text in ("mlx5", "mlx5_1:2", "mlx5_[2-3]", "^mlx5_1:1", "mlx5_*"))


@pytest.mark.parametrize(
    "lines",
    [
        ["| intra-node cfg#1 |", "| remote memory read by ucp_get* |", "| 0..inf | software emulation | tcp/lo |"],
        ["| inter-node cfg#1 |", "| active message by ucp_am_send* |", "| 0..inf | zero-copy | tcp/eth0 |"],
        ["UCX  WARN  transport 'dc' is not available, please use one or more of: ib, rc, tcp"],
        ["libibverbs: Warning: Driver irdma does not support the kernel ABI of 1 (supports 5 to 5)"],
        ["WARN: cudaHostRegister with IoMemory failed with error=800. We may need to use a fallback path."],
    ],
)
def test_lines_of_healthy_jobs(lines):
    assert not check_log(["2026-03-02 08:32:29 NIXL INFO Backend UCX was instantiated", *lines]).findings
