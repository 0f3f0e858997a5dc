import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.links import with_modules
from tests.rules.results import check_files

RULE = "rdma-rate-degraded"


def mlxlink(speed, width, enabled, cable):
    return (
        f"Operational Info\nState : Active\nSpeed : {speed}\nWidth : {width}x\n"
        f"Enabled Link Speed : 0x00000001 ({enabled})\nSupported Cable Speed : 0x00000001 ({cable})\n"
    )


def notes(result):
    assert RULE not in result.alarms
    return {finding.what for finding in result.findings if finding.rule == RULE}


@pytest.mark.parametrize(
    ("link", "is_noted"),
    [
        (("IB-HDR", 4, "NDR,HDR", "NDR,HDR"), True),
        (("IB-HDR", 4, "HDR", "NDR,HDR"), True),
        (("IB-HDR", 4, "NDR,HDR", "HDR,EDR"), False),
        (("IB-HDR", 4, "HDR,EDR", "NDR,HDR"), False),
        (("IB-NDR", 2, "NDR,HDR", "NDR,HDR"), False),
    ],
    ids=["slow switch", "forced", "slow cable", "slow card", "split cable"],
)
def test_infiniband_rails_below_card_and_cable(link, is_noted):
    server = gpu_server(2, link_layer="InfiniBand", gbps=200)
    server.files |= {f"/commands/mlxlink_-d_{nic.name}_-m_-c_--json": mlxlink(*link) for nic in server.nics}
    assert notes(check(server)) == (
        {"the link runs at 200 Gb/s, but its card and cable can do 400"} if is_noted else set()
    )


def test_ethernet_rails_need_a_faster_card_and_a_faster_module():
    assert notes(check(with_modules(gpu_server(2, gbps=100))))
    assert not notes(check(gpu_server(2, gbps=100)))
    assert not notes(check(with_modules(gpu_server(2, gbps=200, model=0x101D))))
    assert not notes(check(with_modules(gpu_server(2, gbps=100)), config="[expect]\ngbps = 100"))


def test_infinibands_fallback_rate_needs_no_cable_reading():
    assert notes(check(gpu_server(2, link_layer="InfiniBand", gbps=10)))


def test_mlxlinks_text_alone_is_enough():
    text = mlxlink("100G", 4, "200G_4X,100G_4X", "200G_4X,100G_4X")
    assert notes(check_files({"/commands/mlxlink_-d_mlx5_0_-m_-c_--json": text}))
