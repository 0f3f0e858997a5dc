import pytest

from hostcheck.outputs.report.text import overview
from tests.builder import gpu_server
from tests.checking import check

SILENCE = '[[silence]]\nrule = "pfc-disabled"\nreason = "ticket 12"\n'


@pytest.mark.parametrize(
    ("config", "note"),
    [
        ('[nics]\nother = ["stor0"]', '"stor0" in [nics] other matches no NIC here'),
        ('[nics]\nfabric = ["mlx5_*", "ib*"]', '"ib*" in [nics] fabric matches no NIC here'),
        (SILENCE + "until = 2026-09-21", "the silence of pfc-disabled (ticket 12) ended on 2026-09-21"),
        (SILENCE + 'subject = "mlx_1"', 'the silence of pfc-disabled is for "mlx_1", which matches no device here'),
        ('[drain]\nrules = ["ncl-*"]', '"ncl-*" matches no rule'),
        ('[nics]\nfabric = ["mlx5_[0-2]"]', None),
        (SILENCE, None),
        (SILENCE + 'subject = "mlx5_0"\nuntil = 2026-09-22', None),
        (SILENCE + 'host = "gpu-[09-12]"\nuntil = 2026-09-21', None),
    ],
)
def test_an_entry_that_does_nothing_is_named(config, note):
    server = gpu_server(3)
    server.nics[1].pfc = ()
    report = check(server, config=config).report
    assert [line for line in overview(report) if "config" in line] == ([f"In the config, {note}."] if note else [])


def test_a_list_copied_from_the_report_hides_no_rail():
    server = gpu_server(12)
    server.nics[10].state = "DOWN"
    assert "mlx5_10" in check(server, config='[nics]\nfabric = ["mlx5_[0,3-6,9-11]"]').subjects("rdma-port-down")
