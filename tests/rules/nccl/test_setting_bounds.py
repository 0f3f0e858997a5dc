import pytest

from tests.builder import gpu_server
from tests.checking import check


@pytest.mark.parametrize(
    ("name", "value", "severity"),
    [
        ("NCCL_IB_TIMEOUT", "2", "warning"),
        ("NCCL_IB_TIMEOUT", "0", None),
        ("NCCL_IB_TIMEOUT", "14", None),
        ("NCCL_IB_TIMEOUT", "22", None),
        ("NCCL_IB_TIMEOUT", "1800", "info"),
        ("NCCL_IB_RETRY_CNT", "0", "warning"),
        ("NCCL_IB_RETRY_CNT", "7", None),
        ("NCCL_IB_RETRY_CNT", "13", "info"),
        ("NCCL_IB_RETRY_CNT", "", None),
        ("NCCL_IB_QPS_PER_CONNECTION", "128", None),
        ("NCCL_IB_QPS_PER_CONNECTION", "256", "warning"),
        ("NCCL_BUFFSIZE", "8", "warning"),
        ("NCCL_BUFFSIZE", "8388608", None),
    ],
)
def test_a_number_outside_its_range(name, value, severity):
    findings = check(gpu_server(1), env={name: value}).findings
    assert [each.severity for each in findings if each.rule == "nccl-setting-invalid"] == [severity] * bool(severity)


@pytest.mark.parametrize(("pairs", "split", "is_noted"), [("8", "1", True), ("8", "0", False), ("1", "1", False)])
def test_messages_split_over_several_queue_pairs(pairs, split, is_noted):
    result = check(gpu_server(1), env={"NCCL_IB_QPS_PER_CONNECTION": pairs, "NCCL_IB_SPLIT_DATA_ON_QPS": split})
    assert ("nccl-slow-setting" in result.notes) == is_noted
