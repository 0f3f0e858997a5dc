from tests.nccl_logs import NICS, info, rank_lines
from tests.rules.results import check_log


def job(*lists, **options):
    return [line for name, nics in zip("abcd", lists, strict=False) for line in rank_lines(name, nics=nics, **options)]


def test_a_host_with_fewer_nics_is_a_warning():
    for others in ([NICS], [NICS, NICS]):
        (finding,) = check_log(job(NICS[:5] + NICS[6:], *others)).findings
        assert (finding.rule, finding.severity, finding.subjects) == ("nccl-hca-selection", "warning", ("a",))
        assert finding.evidence[0].startswith("it lacks mlx5_5, ")


def test_other_names_a_nic_too_many_and_jobs_on_one_host_are_not():
    assert not check_log(job(NICS, NICS, (*NICS[1:], "mlx5_9"))).findings
    assert not check_log(job(NICS, (*NICS, "mlx5_8"))).findings
    assert not check_log(job(NICS, NICS[1:], nodes=1)).findings


def test_a_torn_list_is_not():
    assert not check_log(job(NICS, NICS), [info("c", "NET/IB : Using [0]mlx5_0:1/RoCE [1]mlx5_Epoch 1")]).findings
