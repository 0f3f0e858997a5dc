import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.nic.rdma_records import ROCE_V1
from hostcheck.collectors.nic.rdma_texts import read_rdma_texts
from hostcheck.collectors.nic.tools import rdma_tools
from hostcheck.collectors.nic.tools.lldpctl import Neighbour, parse_lldp
from hostcheck.collectors.nic.tools.rdma_resources import parse_qp_text
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.trees import MemoryTree
from tests.collectors.tool_texts import DEVINFO, IBSTAT, LLDP, QUEUE_PAIRS, RDMA_LINK, SHOW_GIDS, damaged, seeded

DEVICE_PARSERS = [
    (rdma_tools.parse_ibv_devinfo, DEVINFO),
    (rdma_tools.parse_ibstat, IBSTAT),
    (rdma_tools.parse_rdma_link, RDMA_LINK),
    (rdma_tools.parse_show_gids, SHOW_GIDS),
]


def read(commands):
    tree = MemoryTree()
    tree.add_link("/sys/class/net/rail4", "../../devices/pci0000:10/0000:10:01.0/0000:14:00.0/net/rail4")
    for name, text in commands.items():
        tree.add_file(f"/commands/{name}", text.encode())
    return read_rdma_texts(Capture(tree, "test"))


def test_ibv_devinfo():
    (device,) = rdma_tools.parse_ibv_devinfo(DEVINFO)
    (port,) = device.ports
    assert (device.name, device.driver, device.board.value) == ("mlx5_4", "mlx5", "MT_0000000838")
    assert [fact.value for fact in port[1:5]] == ["ACTIVE", "LinkUp", "Ethernet", 200]
    assert (port.mtu.value, port.gids.value[0].type) == (1024, ROCE_V1)
    assert str(port.gids.value[3]) == "192.0.2.9 (RoCE v2)"


def test_ibv_devinfo_without_v_leaves_the_gids_unknown():
    (device,) = rdma_tools.parse_ibv_devinfo(DEVINFO[: DEVINFO.index("active_width")])
    assert (device.ports[0].gids.known, device.ports[0].gbps.known) == (False, False)


def test_ibstat():
    (device,) = rdma_tools.parse_ibstat(IBSTAT)
    assert [fact.value for fact in device.ports[0][1:5]] == ["INIT", "LinkUp", "Ethernet", 400]
    assert device.firmware.value == "28.40.1000"


@pytest.mark.parametrize(
    ("line", "layer", "netdev"),
    [
        ("link ib0/2 lid 4 sm_lid 1 state DOWN physical_state POLLING", "InfiniBand", None),
        ("3/2: ib0/2: state DOWN physical_state POLLING netdev eth2", "Ethernet", "eth2"),
        ("link ib0/2 state DOWN physical_state POLLING", None, None),
    ],
)
def test_rdma_link(line, layer, netdev):
    (port,) = rdma_tools.parse_rdma_link(line)[0].ports
    assert (port.number, port.state.value, port.physical_state.value) == (2, "DOWN", "Polling")
    assert (port.link_layer.or_none(), port.netdev) == (layer, netdev)


def test_the_tools_are_merged_fact_by_fact():
    (device,) = read({"ibv_devinfo_-v": DEVINFO, "ibstat": IBSTAT, "show_gids": SHOW_GIDS}).value
    (port,) = device.ports
    assert (port.state.value, port.netdev, port.gids.value[3].netdev) == ("ACTIVE", "rail4", "rail4.7")


@pytest.mark.parametrize(
    ("layer", "address"), [("Ethernet", "inet 192.0.2.9/24"), ("InfiniBand", "inet6 fe80::200:0:0:1/64")]
)
def test_a_gid_leads_to_the_interface_and_the_pci_address(layer, address):
    addresses = f"2: mgmt    inet 192.0.2.1/24 scope global\n3: rail4    {address} scope global\n"
    (device,) = read({"ibv_devinfo_-v": DEVINFO.replace("Ethernet", layer), "ip_-o_addr": addresses}).value
    assert (device.bdf, device.ports[0].netdev) == ("0000:14:00.0", "rail4")


def test_what_ibstat_printed_before_it_failed_counts():
    assert read({"ibstat": IBSTAT + "ibpanic: stat failed", "ibstat.status": "255"}).value[0].name == "mlx5_4"


def test_no_text_is_unknown_with_its_reason():
    assert read({}).why == "not in the capture"
    assert read({"ibstat": "rubbish"}).why == "not in the expected form"


@pytest.mark.parametrize(("parse", "text"), DEVICE_PARSERS)
def test_two_hosts_in_one_text_are_refused(parse, text):
    with pytest.raises(ValueError, match="twice"):
        parse(text * 2)


def test_queue_pairs():
    assert parse_qp_text(QUEUE_PAIRS) == [
        {"ifname": "mlx5_4", "type": "GSI", "state": "RTS", "comm": "ib_core"},
        {"ifname": "mlx5_4", "port": 1, "type": "RC", "state": "RTS", "pid": 812, "comm": "state ERR"},
    ]


def test_lldp_prefers_the_switch_among_neighbours():
    assert parse_lldp(LLDP) == {
        "rail4.7": Neighbour("leaf-4", "swp12", is_switch=True),
        "mgmt": Neighbour("02:00:00:00:00:08", None),
    }


def test_no_output_is_no_pairs_and_no_neighbours():
    assert (parse_qp_text("\n"), parse_lldp("\n")) == ([], {})


@pytest.mark.parametrize("parse", [*dict(DEVICE_PARSERS), parse_qp_text, parse_lldp])
def test_rubbish_is_refused(parse):
    with pytest.raises(ValueError):
        parse("command not found")


@pytest.mark.parametrize(("parse", "text"), DEVICE_PARSERS)
@seeded
@given(st.data())
def test_damaged_text_gives_devices_or_a_value_error(parse, text, data):
    with contextlib.suppress(ValueError):
        for device in parse(data.draw(damaged(text))):
            assert device.ports
            assert all(port.state.assuming("DOWN") in ("DOWN", "INIT", "ARMED", "ACTIVE") for port in device.ports)


@seeded
@given(damaged(QUEUE_PAIRS))
def test_damaged_queue_pairs(text):
    with contextlib.suppress(ValueError):
        assert all(pair["type"] and pair["state"] for pair in parse_qp_text(text))


@seeded
@given(damaged(LLDP))
def test_damaged_lldp(text):
    with contextlib.suppress(ValueError):
        assert all(neighbour.switch for neighbour in parse_lldp(text).values())
