import pytest

from tests.golden import assert_messages
from tests.nccl_logs import benchmark, info, rank_lines, warn
from tests.rules.results import check_log

RULE = "nccl-init-failure"


RETRIES = "NET/IB: Got completion from peer 192.0.2.1<1> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=0"
FLUSHED = "NET/IB : Got completion with error 5, opcode 0, len 0, vendor err 249"
WARNINGS = {
    "no_interface": "Bootstrap : no socket interface found",
    "mixed_transports": "socketFinalizeAccept: wrong type 3 != 4",
    "mixed_link_layers": "NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB.",
    "low_memlock": "Call to ibv_create_cq failed with error Cannot allocate memory",
    "a_refused_buffer": "Call to ibv_reg_mr_iova2 failed with error Bad address",
    "no_answer": RETRIES,
    "a_failed_transfer": FLUSHED,
    "no_answer_over_efa": "NET/OFI Request 0x7f completed with error. RC: 103. Error: 4126 (Unresponsive receiver)",
    "a_length_error": "NET/IB : Got completion from peer 192.0.2.1<1> with error 1, opcode 128, len 0, vendor err 104",
    "a_fatal_event": "NET/IB : mlx5_0:1 Got async event : local catastrophic error",
    "unequal_sizes": "Message truncated : received 1024 bytes instead of 256",
    "small_shm": "Error: failed to extend /dev/shm/nccl-Ab12 to 9637892 bytes",
    "one_gpu_twice": "Duplicate GPU detected : rank 0 and rank 8 both on CUDA device 18000",
    "out_of_memory": "Cuda failure 2 'out of memory'",
    "no_route": "socketStartConnect: Connect to 192.0.2.1<4711> failed : No route to host",
}
PEER = [info("gpu-09", "Bootstrap: Using eno1:192.0.2.1<0>")]


def test_transfers_behind_an_unanswered_one_are_no_second_failure():
    (finding,) = check_log([warn("gpu-01", RETRIES), warn("gpu-02", FLUSHED)]).findings
    assert finding.subjects == ("gpu-01",)


def test_of_many_hosts_all_are_named_and_three_are_quoted():
    (finding,) = check_log([warn(f"gpu-0{n}", RETRIES.replace(".1<", f".{n}<")) for n in range(5)]).findings
    assert (len(finding.subjects), len(finding.evidence)) == (5, 3)


@pytest.mark.parametrize("layer", ["IB", "RoCE"])
def test_ports_of_one_link_layer_are_not_blamed(layer):
    ports = info("gpu-01", f"NET/IB : Using [0]mlx5_0:1/{layer} [1]mlx5_1:1/{layer} [RO]")
    assert len(check_log([ports, warn("gpu-01", RETRIES)]).findings[0].evidence) == 1


def test_errors_that_point_at_one_peer_name_it_alone():
    errors = [warn(f"gpu-0{number}", RETRIES) for number in range(3)]
    its_own = warn("gpu-09", RETRIES.replace(".1<", ".2<"))
    listed = info("gpu-09", "NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eno1:192.0.2.1<0>")
    for known, name in ((PEER, "gpu-09"), ([listed], "gpu-09"), ([], "192.0.2.1")):
        assert [each.subjects for each in check_log(known, errors, [its_own]).findings] == [(name,)]


def test_a_peer_that_closes_on_several_hosts_is_named():
    closed = [warn(host, "socketProgress: Connection closed by remote peer gpu-09.example<47>") for host in "ab"]
    assert [(each.severity, each.subjects) for each in check_log(PEER, closed).findings] == [("warning", ("gpu-09",))]
    assert not check_log(PEER, closed[:1]).findings
    assert not check_log(PEER, closed, benchmark("ab")).findings
    assert check_log(PEER, closed, [info("a", "group.cc:64 -> 6")]).findings[0].subjects == ("gpu-09",)


def test_a_host_that_all_stopped_benchmarks_share_is_named():
    error = ["b: Test NCCL failure common.cu:401 'remote process exited or there was a network error / '"]
    runs = [benchmark(pair)[:-5] + error for pair in ("ab", "ac", "ad")]
    assert [check_log(*runs[:count]).findings[0].subjects for count in (1, 3)] == [(), ("a",)]


def test_warnings_that_nccl_carries_on_after():
    refused, full = warn("a", "Cuda failure 1 'invalid argument'"), warn("a", "Cuda failure 2 'out of memory'")
    event = warn("a", "NET/IB : mlx5_0:1 Got async event : client reregistration")
    assert not check_log([full], rank_lines("a"), [refused, event]).findings
    for end in ([full], [refused, info("a", "group.cc:64 -> 1")]):
        assert "GPU's runtime" in check_log([full], rank_lines("a"), end).findings[0].summary


def test_the_messages():
    def logged(first, warning):
        return check_log([info("gpu-01", first), warn("gpu-01", warning)])

    assert_messages(
        RULE,
        **{name: check_log([warn("gpu-01", text)]) for name, text in WARNINGS.items()},
        a_forced_network=logged("Failed to open libibverbs.so[.1]", "Error: network IB not found."),
        a_queue_pair=logged(
            "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]", "Call to ibv_modify_qp failed with 22"
        ),
        one_peer=check_log(PEER, [warn(host, RETRIES) for host in ("gpu-01", "gpu-02")]),
        an_unknown_warning=logged("group.cc:64 -> 2 [Async thread]", "Something new went wrong"),
    )


@pytest.mark.parametrize("status", [1, 10])
def test_other_failed_transfers_with_one_peer_name_it(status):
    message = f"NET/IB: Got completion from peer 192.0.2.7<4711> with status={status} opcode=0"
    (finding,) = check_log([warn(host, message) for host in "abc"]).findings
    assert finding.subjects == ("192.0.2.7",) and "died" not in finding.summary
