"""A netdev's statistics and pause state, by the ethtool ioctl. Layouts are those of Linux's `ethtool.h`."""

import fcntl
import struct

from hostcheck.collectors.sources.query import Query

_SIOCETHTOOL = 0x8946
_GPAUSEPARAM, _GSTRINGS, _GSTATS, _GSSET_INFO = 0x12, 0x1B, 0x1D, 0x37
_STATS_SET, _NAME_BYTES = 1, 32
# The kernel writes all the entries that it has by then, whatever size the buffer was said to have.
_SPARE_ENTRIES = 16384


def ask(question: str, interface: str) -> dict[str, int]:
    import array
    import socket

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:

        def call(request: bytes, room: int = 0) -> bytes:
            buffer = array.array("B", request + bytes(room))
            fcntl.ioctl(handle, _SIOCETHTOOL, struct.pack("16sP16x", interface.encode(), buffer.buffer_info()[0]))
            return buffer.tobytes()

        if question == "pause":
            _, autoneg, rx, tx = struct.unpack("=IIII", call(struct.pack("=I12x", _GPAUSEPARAM)))
            return {"autoneg": autoneg, "rx": rx, "tx": tx}
        _, _, mask, count = struct.unpack("=IIQI", call(struct.pack("=IIQI", _GSSET_INFO, 0, 1 << _STATS_SET, 0)))
        if not mask or not count:
            return {}
        room = count + _SPARE_ENTRIES
        names = call(struct.pack("=III", _GSTRINGS, _STATS_SET, count), room * _NAME_BYTES)
        values = call(struct.pack("=II", _GSTATS, count), room * 8)
    return decode_statistics(names, values)


def decode_statistics(names: bytes, values: bytes) -> dict[str, int]:
    (named,), (count,) = struct.unpack_from("=I", names, 8), struct.unpack_from("=I", values, 4)
    if named != count or not count:
        raise OSError(0, "the counters changed while they were read")
    numbers = struct.unpack_from(f"={count}Q", values, 8)
    labels = struct.iter_unpack(f"{_NAME_BYTES}s", names[12 : 12 + count * _NAME_BYTES])
    return {
        label.partition(b"\0")[0].decode("ascii", "replace").strip(): number
        for (label,), number in zip(labels, numbers, strict=True)
    }


ETHTOOL = Query("ethtool", ask)
