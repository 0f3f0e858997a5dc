import pytest

from tests.golden import assert_messages
from tests.nccl_logs import info, warn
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
    "unequal_sizes": "Message truncated : received 1024 bytes instead of 256",
    "small_shm": "Error: failed to extend /dev/shm/nccl-Ab12 to 9637892 bytes",
    "one_gpu_twice": "Duplicate GPU detected : rank 0 and rank 8 both on CUDA device 18000",
    "out_of_memory": "Cuda failure 2 'out of memory'",
    "no_route": "socketStartConnect: Connect to 192.0.2.1<4711> failed : No route to host",
}


def test_transfers_behind_an_unanswered_one_are_no_second_failure():
    (finding,) = check_log([warn("gpu-01", RETRIES), warn("gpu-02", FLUSHED)]).findings
    assert finding.subjects == ("gpu-01",)


def test_of_many_hosts_all_are_named_and_three_are_quoted():
    (finding,) = check_log([warn(f"gpu-0{number}", RETRIES) for number in range(5)]).findings
    assert (len(finding.subjects), len(finding.evidence)) == (5, 3)


@pytest.mark.parametrize("layer", ["IB", "RoCE"])
def test_ports_of_one_link_layer_are_not_blamed(layer):
    ports = info("gpu-01", f"NET/IB : Using [0]mlx5_0:1/{layer} [1]mlx5_1:1/{layer} [RO]")
    assert len(check_log([ports, warn("gpu-01", RETRIES)]).findings[0].evidence) == 1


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
        an_unknown_warning=logged("group.cc:64 -> 2 [Async thread]", "Something new went wrong"),
    )
