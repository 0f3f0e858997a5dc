import json

import pytest


def log_of(used, listed=4):
    """One rank for each entry of `used`, which is the number of the device that it sends through."""
    devices = " ".join(f"[{number}]mlx5_{number}:1/IB" for number in range(listed))
    lines = []
    for rank, number in enumerate(used):
        prefix = f"gpu-01:{100 + rank}:{200 + rank} [{rank}] NCCL INFO"
        lines.append(f"{prefix} NET/IB : Using {devices} [RO]; OOB eno1:192.0.2.1<0>\n")
        lines.append(f"{prefix} Channel 00/0 : {rank}[{rank}] -> 9[1] [send] via NET/IB/{number}/GDRDMA\n")
    return "".join(lines)


@pytest.mark.parametrize(
    ("log", "summaries"),
    [
        pytest.param(log_of([0, 1, 1, 3]), ["gpu-01: NCCL lists 4 NICs, but no ring uses mlx5_2"], id="a lost rail"),
        pytest.param(log_of([0, 1, 2, 3]), [], id="all in use"),
        pytest.param(log_of([0, 1, 3, 4], listed=5), [], id="a storage NIC"),
        pytest.param(log_of([0, 0]), [], id="a job on some of the GPUs"),
        pytest.param(log_of([4, 4, 5, 5]), [], id="merged ports"),
    ],
)
def test_a_listed_nic_that_no_ring_uses(hostcheck, tmp_path, log, summaries):
    (tmp_path / "job.log").write_text(log)
    report = json.loads(hostcheck("nccl", "--log", tmp_path / "job.log", "--format", "json").out)
    assert [finding["summary"] for finding in report["findings"]] == summaries
