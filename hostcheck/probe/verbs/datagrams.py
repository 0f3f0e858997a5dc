"""Sends unreliable datagrams along a path, and reads the IP header of those that arrive.

Nothing is ever answered. The receiver posts all its buffers beforehand, so its NIC takes the datagrams even while
the host is too slow to look at them, and a loss is always the network's.
"""

import struct
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pyverbs import addr, cq, mr, qp, wr
from pyverbs.pyverbs_error import PyverbsError

from hostcheck.probe.protocol import FLOWS, RECEIVE_BUFFERS
from hostcheck.probe.verbs.port import LOCAL_WRITE, Port

_DATAGRAM_QUEUE_PAIR = 4
_BODY = struct.Struct("!16sIB")  # the run's token, the path's number, the flow
_HEADER_BYTES = 40  # in front of each datagram that arrives: an IPv6 header, or 20 unused bytes and an IPv4 header
_SLOT_BYTES = 64  # what is kept of each datagram. The rest of every large one goes to the same place
_LARGEST = 4096
_SEND_SECONDS = 2
_ECN_BITS, _CONGESTED = 3, 3
_IPV4_GID = "0000:" * 5 + "ffff:"


class Datagrams:
    """One queue pair that receives, and one for each flow that is sent."""

    def __init__(self, port: Port, token: bytes) -> None:
        self._port, self._token = port, token
        self._key = int.from_bytes(token[:4], "big") >> 1  # A key with its top bit set would need privileges.
        self._rest = RECEIVE_BUFFERS * _SLOT_BYTES
        self._outgoing = self._rest + _LARGEST
        self._memory = mr.MR(port.domain, self._outgoing + _LARGEST, LOCAL_WRITE)
        self._memory.write(bytes(_LARGEST), _LARGEST, self._outgoing)  # It would otherwise send old memory.
        self._sent, self._received = cq.CQ(port.context, 2 * FLOWS), cq.CQ(port.context, RECEIVE_BUFFERS)
        self._receiver = self._queue_pair(RECEIVE_BUFFERS)
        # Some NICs take the UDP source port from the queue pair, others from the flow label. A flow varies both.
        self._senders = [self._queue_pair(1) for _ in range(FLOWS)]
        for slot in range(RECEIVE_BUFFERS):
            self._expect(slot)
        self.address = port.address | {"queue_pair": self._receiver.qp_num}

    def send(self, path: int, address: Mapping[str, Any], repeats: int, sizes: Sequence[int] = ()) -> str:
        """Send `repeats` small datagrams on each flow, and a few of each size. Return why that failed, or ""."""
        labels = [1 + (path * FLOWS + flow) * 40503 % 0xFFFFF for flow in range(FLOWS)]
        try:
            routes = [addr.AH(self._port.domain, attr=self._port.route_to(address, label)) for label in labels]
        except PyverbsError as error:
            return f"there is no route to its address, or no answer to ARP ({error})"
        datagrams = [(flow, _BODY.size) for flow in range(FLOWS)] * repeats
        for size in sizes:
            datagrams += [(flow, size) for flow in range(0, FLOWS, FLOWS // 4)]
        try:
            for flow, size in datagrams:
                if not self._send_one(path, flow, size, routes[flow], address["queue_pair"]):
                    # Soft-RoCE holds on to a datagram that is too large for its link. The larger ones would fail too.
                    return "" if size in sizes else f"the NIC did not send a datagram in {_SEND_SECONDS} s"
        finally:
            for route in routes:
                route.close()
        return ""

    def arrivals(self, paths: dict[str, dict[str, Any]]) -> int:
        """Add what has arrived to `paths`, by the path's number. Return the number of this run's datagrams."""
        count = 0
        _, completions = self._received.poll(RECEIVE_BUFFERS)
        for completion in completions:
            data = self._memory.read(_SLOT_BYTES, completion.wr_id * _SLOT_BYTES)
            self._expect(completion.wr_id)
            token, path, flow = _BODY.unpack_from(data, _HEADER_BYTES)
            size = completion.byte_len - _HEADER_BYTES
            if completion.status or size < _BODY.size or token != self._token or flow >= FLOWS:
                continue
            count += 1
            seen = paths.setdefault(
                str(path), {"flows": [0] * FLOWS, "largest": 0, "classes": [], "hop_limits": [], "marked": 0}
            )
            seen["flows"][flow] += size == _BODY.size
            seen["largest"] = max(seen["largest"], size)
            if self._port.marking.gid_index is not None:
                traffic_class, hop_limit = self._header_fields(data)
                seen["classes"] = sorted({*seen["classes"], traffic_class})
                seen["hop_limits"] = sorted({*seen["hop_limits"], hop_limit})
                seen["marked"] += traffic_class & _ECN_BITS == _CONGESTED
        return count

    def _header_fields(self, data: bytes) -> tuple[int, int]:
        if self._port.marking.is_roce_v2 and self._port.marking.gid.startswith(_IPV4_GID):
            return data[21], data[28]
        return int.from_bytes(data[:2], "big") >> 4 & 0xFF, data[7]

    def _queue_pair(self, buffers: int) -> Any:
        limits = qp.QPCap(max_send_wr=4, max_recv_wr=buffers, max_recv_sge=2)
        wanted = qp.QPInitAttr(_DATAGRAM_QUEUE_PAIR, scq=self._sent, rcq=self._received, cap=limits)
        pair, attributes = qp.QP(self._port.domain, wanted), qp.QPAttr(port_num=self._port.number)
        attributes.qkey = self._key
        pair.to_rts(attributes)
        return pair

    def _piece(self, offset: int, size: int) -> Any:
        return wr.SGE(self._memory.buf + offset, size, self._memory.lkey)

    def _expect(self, slot: int) -> None:
        pieces = [self._piece(slot * _SLOT_BYTES, _SLOT_BYTES), self._piece(self._rest, _LARGEST)]
        self._receiver.post_recv(wr.RecvWR(slot, len(pieces), pieces))

    def _send_one(self, path: int, flow: int, size: int, route: Any, queue_pair: int) -> bool:
        """Return False if the NIC does not finish the send in time."""
        self._memory.write(_BODY.pack(self._token, path, flow), _BODY.size, self._outgoing)
        request = wr.SendWR(num_sge=1, sg=[self._piece(self._outgoing, size)])
        request.set_wr_ud(route, queue_pair, self._key)
        sender = self._senders[flow]
        sender.post_send(request)
        end = time.monotonic() + _SEND_SECONDS
        while True:
            is_late = time.monotonic() > end
            completions = [each for each in self._sent.poll()[1] if each.qp_num == sender.qp_num]
            if completions or is_late:
                break
            time.sleep(0.0001)
        if not completions or completions[0].status:  # The datagram counts as lost, and the queue pair is useless.
            sender.close()
            self._senders[flow] = self._queue_pair(1)
        return bool(completions)
