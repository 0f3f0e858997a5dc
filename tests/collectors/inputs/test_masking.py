import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.inputs.masking import Mask


def mask_with(key=b"test", **names):
    mask = Mask(key)
    mask.set_names(names)
    return mask


@given(st.ip_addresses(v=4), st.integers(0, 31), st.binary(max_size=4))
def test_addresses_share_as_long_a_prefix_as_before(address, bit, key):
    one, other = (
        ipaddress.ip_address(mask_with(key).text(str(a))) for a in (address, type(address)(int(address) ^ 1 << bit))
    )
    assert (one.is_link_local, one.is_loopback, one.is_multicast) == (
        address.is_link_local,
        address.is_loopback,
        address.is_multicast,
    )
    if 1 << 24 <= int(address) < 0xE0 << 24:
        assert (int(one) ^ int(other)).bit_length() == bit + 1


@given(st.ip_addresses(v=6), st.binary(max_size=4))
def test_a_gid_and_its_address_stay_one(address, key):
    short, full = (
        ipaddress.ip_address(mask_with(key).text(each)) for each in (str(address), address.packed.hex(":", 2))
    )
    assert short == full
    assert (any(short.packed[4:6]), any(short.packed[8:])) == (any(address.packed[4:6]), any(address.packed[8:]))


def test_a_link_local_gid_keeps_its_prefix_and_its_ports_guid():
    mask = mask_with()
    guid = mask.text("946d:ae03:00c1:7e52")
    assert mask.text("fe80:0000:0000:0000:946d:ae03:00c1:7e52") == f"fe80:0000:0000:0000:{guid}"
    assert mask.text("Port GUID: 0x946dae0300c17e52") == f"Port GUID: 0x{guid.replace(':', '')}"


@pytest.mark.parametrize(
    "text",
    [
        "/sys/devices/pci0000:17/0000:17:01.0/10000:01:00.0",
        "00000000:18:00.0 at 12:30:01",
        "libibverbs.so.1.14.39.0 <vbios_version>96.00.74.00.01</vbios_version>",
        'fw_ver:\t\t231.2.63.0 {"firmware": "231.2.63.0"}',
        "00:1f.5 Serial bus controller: Intel",
        "127.0.0.1/8 ::1/128 0.0.0.0 fe80:0000:0000:0000:0000:0000:0000:0000",
        "<serial>N/A</serial> NCCL_IB_HCA=mlx5_0:1,mlx5_1::1",
    ],
)
def test_what_identifies_nothing_stays(text):
    assert mask_with().text(text) == text


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("<serial>{}</serial>", "1654123007781"),
        ("<chassis_serial_number>{}</chassis_serial_number>", "SN7X4411"),
        ("<pdi>0x{}</pdi>", "5d1c0f2277e1a9b3"),
        ("<clusterUuid>{}</clusterUuid>", "7d1c0f22-77e1-a9b3-8c21-0a1b2c3d4e5f"),
        ('<info name="DMIBoardSerial" value="{}"/>', "PX 4411"),
        ('<net guid="0x{}"/>', "527ec10003ae6d94"),
        ('"Unique ID": "0x{}",', "5d1c0f2277e1a9b3"),
        ("unique_id {}\n", "6709253951174126003"),
        ("Device Serial Number {}", "94-6d-ae-03-00-c1-7e-52"),
        ("link/ether {} brd", "94:6d:ae:c1:7e:52"),
        ("GID[  3]:\t\t::ffff:{}, RoCE v2", "10.20.30.40"),
        ("src_ip={},tclass=106", "10.20.30.40"),
        ("NCCL_COMM_ID=[{}]:2000", "2001:db8:77::5"),
        ("ethtool_-S_enx{}", "946daec17e52"),
    ],
)
def test_identifiers_go_and_their_surroundings_stay(form, secret):
    before, after = form.split("{}")
    masked = mask_with().text(form.format(secret))
    assert secret not in masked
    assert masked.startswith(before)
    assert masked.endswith(after)
