import pytest

from tests.nccl_logs import info, rank_lines, warn
from tests.rules.results import check_log

QUEUE_PAIR = "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_5:1, local GID index 3, "
OWN_RAIL = QUEUE_PAIR + "local GID ::ffff:198.18.5.10, remote GID ::ffff:198.18.5.11"
OTHER_RAIL = QUEUE_PAIR + "local GID ::ffff:198.18.5.10, remote GID ::ffff:198.18.0.11"
EMPTY = QUEUE_PAIR + "local GID ::, remote GID ::ffff:198.18.0.11"
REFUSED = "socketPollConnect: connect to {}<40001> returned Connection refused, exceeded error retry count"
SOCKETS = "NET/Socket : Using [0]eno1:192.0.2.10<0> [1]pod-id-link0:169.254.170.23<0>"


@pytest.mark.parametrize(
    ("before", "warning", "said", "unsaid"),
    [
        ([], OTHER_RAIL, "set NCCL_CROSS_NIC=0", "GID_INDEX"),
        (["NCCL_CROSS_NIC set by environment to 0."], OTHER_RAIL, "route", "CROSS_NIC"),
        ([], OWN_RAIL, "mlx5_5 (198.18.5.10) did not reach 198.18.5.11", "CROSS_NIC"),
        ([], EMPTY, "Give that NIC an address", "GID_INDEX"),
        (["NCCL_IB_GID_INDEX set by environment to 3."], EMPTY, "Unset NCCL_IB_GID_INDEX", "address"),
        ([], QUEUE_PAIR + "local GID fd00::1, remote GID ::ffff:198.18.0.11", "IPv6", "GID_INDEX"),
        ([SOCKETS], REFUSED.format("169.254.170.23"), "leaves pod-id-link0 out", "firewall"),
        ([SOCKETS], REFUSED.format("192.0.2.11"), "firewall", "pod-id-link0"),
        ([], "Cuda failure 2 'out of memory'", "GPU memory", "GID"),
        ([], "Cuda failure 999 'unknown error'", "Check the GPUs", "memory"),
    ],
)
def test_the_fix_follows_the_fields_of_the_error(before, warning, said, unsaid):
    outcome = check_log([info("a", line) for line in before], rank_lines("a"), [warn("a", warning)])
    (finding,) = (each for each in outcome.findings if each.is_alarm)
    assert said in finding.fix and unsaid not in finding.fix
