"""Measures bandwidth with RDMA writes over reliable connections, as NCCL uses them."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from pyverbs import cq, mr, qp, wr
from pyverbs.pyverbs_error import PyverbsError

from hostcheck.probe.verbs.port import LOCAL_WRITE, REMOTE_WRITE, Port

_RELIABLE_QUEUE_PAIR, _WRITE = 2, 0
_DEPTH = 4  # writes in flight on each queue pair
# Messages grow until they complete about once a millisecond, so that Python keeps up with the fastest NIC.
_SMALLEST, _LARGEST, _SECONDS_EACH = 16 << 10, 4 << 20, 0.001
_ACK_TIMEOUT, _RETRIES = 18, 7  # about a second, which outlasts a full queue
_WARM_UP_SHARE = 0.25


class Connections:
    """A port's connections to its partners in one round. They share one buffer, which holds only zeros."""

    def __init__(self, port: Port, partners: int, queue_pairs: int) -> None:
        self._port = port
        self._memory = mr.MR(port.domain, _LARGEST, LOCAL_WRITE | REMOTE_WRITE)
        self._memory.write(bytes(_LARGEST), _LARGEST)
        self._completions = cq.CQ(port.context, partners * queue_pairs * _DEPTH)
        limits = qp.QPCap(max_send_wr=_DEPTH, max_recv_wr=1)
        wanted = qp.QPInitAttr(_RELIABLE_QUEUE_PAIR, scq=self._completions, rcq=self._completions, cap=limits)
        self._pairs: list[list[Any]] = []
        self._failure: Exception | None = None
        self._far_ends: list[Mapping[str, Any]] = []
        self.offers: list[dict[str, Any]] = []  # what each partner needs to connect
        for _ in range(partners):
            self._pairs.append([qp.QP(port.domain, wanted) for _ in range(queue_pairs)])
            numbers = [pair.qp_num for pair in self._pairs[-1]]
            self.offers.append(
                port.address | {"queue_pairs": numbers, "key": self._memory.rkey, "at": self._memory.buf}
            )

    def connect(self, far_ends: list[Mapping[str, Any]], mtu: int) -> None:
        """Connect to each partner's offer. If that fails, `write` raises the error."""
        self._far_ends = far_ends
        for partner, far_end in enumerate(far_ends):
            for place, number in enumerate(far_end["queue_pairs"]):
                attributes = qp.QPAttr(port_num=self._port.number, path_mtu=mtu.bit_length() - 8)
                attributes.ah_attr, attributes.dest_qp_num = self._port.route_to(far_end), number
                attributes.qp_access_flags = REMOTE_WRITE
                attributes.timeout, attributes.retry_cnt, attributes.rnr_retry = _ACK_TIMEOUT, _RETRIES, _RETRIES
                try:
                    self._pairs[partner][place].to_rts(attributes)
                except PyverbsError as error:
                    self._failure = error
                    return

    def write(self, seconds: float, halfway: Callable[[], object]) -> float:
        """Write to the first partner for that long, and return the Gb/s after a warm-up. Calls `halfway` once."""
        if self._failure:
            raise self._failure
        pairs = {pair.qp_num: pair for pair in self._pairs[0]}
        size, request = _SMALLEST, self._request(_SMALLEST)
        for pair in list(pairs.values()) * _DEPTH:
            pair.post_send(request)
        start = resized = now = time.monotonic()
        first = last = 0.0
        counted = since_resize = 0
        is_past_half = False
        while now < start + seconds:
            count, completions = self._completions.poll(len(pairs) * _DEPTH)
            now = time.monotonic()
            for completion in completions:
                if completion.status:
                    raise PyverbsError(f"a write failed: {cq.cqe_status_to_str(completion.status)}")
                pairs[completion.qp_num].post_send(request)
                counted += completion.wr_id if first else 0
            if not count:
                time.sleep(_SECONDS_EACH if size < _LARGEST else _SECONDS_EACH / 10)
            elif now > start + seconds * _WARM_UP_SHARE:
                first, last = first or now, now
            if (since_resize := since_resize + count) >= 2 * len(pairs) * _DEPTH:
                if size < _LARGEST and now - resized < since_resize * _SECONDS_EACH:
                    size, request = 2 * size, self._request(2 * size)
                resized, since_resize = now, 0
            if not is_past_half and now > start + seconds / 2:
                is_past_half = True
                halfway()
        return counted * 8 / (last - first) / 1e9 if last > first else 0.0

    def close(self) -> None:
        """Stop all traffic, and unpin the buffer."""
        for pairs in self._pairs:
            for pair in pairs:
                pair.close()
        self._completions.close()
        self._memory.close()

    def _request(self, size: int) -> Any:
        piece = wr.SGE(self._memory.buf, size, self._memory.lkey)
        request = wr.SendWR(wr_id=size, opcode=_WRITE, num_sge=1, sg=[piece])
        request.set_wr_rdma(self._far_ends[0]["key"], self._far_ends[0]["at"])
        return request
