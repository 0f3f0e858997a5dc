"""The decoders of the kernel's answers. The lab holds their layouts against the kernel itself."""

import errno
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.fact import Known
from hostcheck.collectors.nic.queries import dcb, ethtool, queue_pairs
from hostcheck.collectors.sources import netlink
from hostcheck.collectors.sources.netlink import pack_attribute

NESTED = 0x8000


def message(kind, payload):
    return struct.pack("=IHHII", 16 + len(payload), kind, 0, 1, 0) + payload + bytes(-len(payload) % 4)


def test_messages_are_split_up_to_the_end_of_a_dump():
    data = message(0x1401, b"abcde") + message(0x1401, b"fg")
    assert netlink.split_messages(data) == ([b"abcde", b"fg"], False)
    assert netlink.split_messages(data + message(3, bytes(4))) == ([b"abcde", b"fg"], True)


@pytest.mark.parametrize("kind", [2, 3], ids=["error", "end of dump"])
def test_the_kernels_error_is_raised(kind):
    with pytest.raises(OSError) as raised:
        netlink.split_messages(message(kind, struct.pack("=i", -errno.EOPNOTSUPP)))
    assert raised.value.errno == errno.EOPNOTSUPP


def test_what_is_cut_short_is_refused():
    with pytest.raises(ValueError):
        netlink.split_messages(message(78, bytes(8))[:-1])
    with pytest.raises(ValueError):
        list(netlink.attributes(pack_attribute(1, bytes(8))[:-1]))


def test_dcb_leaves_out_what_the_driver_does_not_give():
    answer = bytes(4) + pack_attribute(13 | NESTED, pack_attribute(3, b"")) + pack_attribute(14, b"\x0c")
    assert dcb.decode(answer) == {"apps": [], "firmware_managed": True}


def test_a_queue_pair_is_a_threads_the_kernels_or_nobodys():
    owners = (pack_attribute(28, struct.pack("=I", 4242)), pack_attribute(29, b"ib_core\0"), b"")
    entries = b"".join(pack_attribute(20, pack_attribute(26, b"\2") + owner) for owner in owners)
    found = queue_pairs.decode(pack_attribute(2, b"mlx5_0\0") + pack_attribute(19, entries))
    assert [(each["ifname"], each["type"], each["pid"], each["comm"]) for each in found] == [
        ("mlx5_0", "RC", 4242, None),
        ("mlx5_0", "RC", None, "kernel"),
        ("mlx5_0", "RC", None, None),
    ]


def test_statistics_are_paired_with_names_unless_their_number_changed():
    names = struct.pack("=III32s32s", 0, 1, 2, b"  rx_pause", b"x" * 32)
    values = struct.pack("=IIQQ", 0, 2, 7, 1 << 40)
    assert ethtool.decode_statistics(names, values) == {"rx_pause": 7, "x" * 32: 1 << 40}
    for count in (0, 3):
        with pytest.raises(OSError, match="changed"):
            ethtool.decode_statistics(names, struct.pack("=IIQQQ", 0, count, 1, 2, 3))


@given(st.lists(st.tuples(st.integers(0, 0x3FFF), st.binary(max_size=20))), st.booleans())
def test_attributes_come_back_as_they_were_packed(entries, is_nested):
    packed = b"".join(pack_attribute(kind | NESTED * is_nested, value) for kind, value in entries)
    assert list(netlink.attributes(netlink.split_messages(message(78, packed))[0][0])) == entries


@given(st.sets(st.integers(0, 7)), st.integers(0, 148))
def test_a_dcb_answer_cut_anywhere_never_gives_other_priorities(priorities, length):
    pfc = pack_attribute(2, bytes([8, sum(1 << priority for priority in priorities)]) + bytes(134))
    answer = bytes(4) + pack_attribute(13 | NESTED, pfc)
    assert dcb.decode(answer)["pfc"] == sorted(priorities)
    assert Known(answer[:length], "dcb").map(dcb.decode).assuming({}).get("pfc") in (None, sorted(priorities))
