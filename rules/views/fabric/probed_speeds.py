"""Tells a slow NIC from its partner: a fast transfer clears the sender's sending and the receiver's receiving."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from hostcheck.rules.views.fabric.probed import ProbedNic, Transfer

Direction = Literal["sends", "receives"]
Side = tuple[ProbedNic, Direction]

_SHARE_OF_TYPICAL = 0.7


class Speeds:
    """All transfers of a probe. The first round sets what counts as slow."""

    def __init__(self, first: Sequence[Transfer], least_share: float) -> None:
        self.transfers: list[Transfer] = []
        self.least_share = least_share
        self._by_side: dict[Side, list[Transfer]] = {}
        self._ceilings = _usual_ceilings(first)
        shares = sorted(map(self.share, first))
        # The upper quartile stays among the healthy transfers even if half of all are slow.
        self.typical_share = shares[len(shares) * 3 // 4] if shares else 0.0
        self._slow_below = _SHARE_OF_TYPICAL * self.typical_share
        if self.typical_share >= least_share:
            self._slow_below = max(self._slow_below, least_share)
        self.add(first)

    def add(self, transfers: Iterable[Transfer]) -> None:
        """Take in more measurements."""
        for transfer in transfers:
            self.transfers.append(transfer)
            for side in _sides(transfer):
                self._by_side.setdefault(side, []).append(transfer)

    def ceiling(self, nic: ProbedNic) -> float:
        """Return the Gb/s that most NICs of this one's rail could carry."""
        return self._ceilings.get(nic.rail, nic.gbps)

    def share(self, transfer: Transfer) -> float:
        """Return a transfer's share of its rail's ceiling."""
        return transfer.gbps / (self.ceiling(transfer.source) or 1)

    def is_slow(self, transfer: Transfer) -> bool:
        return not transfer.gbps or self.share(transfer) < self._slow_below

    def best(self, side: Side) -> float | None:
        """Return the most Gb/s that a NIC carried in one direction, or None if that was not measured."""
        return max((transfer.gbps for transfer in self._by_side.get(side, ())), default=None)

    def best_sent(self, nic: ProbedNic) -> float:
        return self.best((nic, "sends")) or 0.0

    def is_cleared(self, side: Side) -> bool:
        return any(not self.is_slow(transfer) for transfer in self._by_side.get(side, ()))

    def is_fast(self, nic: ProbedNic) -> bool:
        return self.is_cleared((nic, "sends")) and self.is_cleared((nic, "receives"))

    def is_to_blame(self, side: Side) -> bool:
        """True if this side was slow twice and never fast, and one of its partners was fast with another NIC."""
        transfers = self._by_side.get(side, ())
        if len(transfers) < 2 or self.is_cleared(side):
            return False
        return any(self.is_cleared(_other_side(transfer, side)) for transfer in transfers)

    def retries(self, nics: Sequence[ProbedNic]) -> list[tuple[ProbedNic, ProbedNic]]:
        """Return disjoint pairs of one rail, each of a suspect and a new partner that is known to be good."""
        pairs = []
        free = dict.fromkeys(nics)
        for side in self._suspects(nics):
            nic, direction = side
            opposite: Direction = "receives" if direction == "sends" else "sends"
            tried = {_other_side(transfer, side)[0] for transfer in self._by_side[side]}
            others = [other for other in free if other != nic]
            good = [other for other in others if self.is_cleared((other, opposite))]
            # With no good partner yet, two suspects may still clear each other.
            choices = [other for other in good or others if other not in tried] or good
            if nic in free and choices:
                partner = choices[0]
                pairs.append((nic, partner) if direction == "sends" else (partner, nic))
                del free[nic], free[partner]
        return pairs

    @staticmethod
    def sides_of(nic: ProbedNic) -> tuple[Side, Side]:
        return (nic, "sends"), (nic, "receives")

    def of_side(self, side: Side) -> list[Transfer]:
        return self._by_side.get(side, [])

    def unexplained(self) -> list[Transfer]:
        """Return the slow transfers for which neither end is to blame."""
        slow = filter(self.is_slow, self.transfers)
        return [transfer for transfer in slow if not any(map(self.is_to_blame, _sides(transfer)))]

    def is_undecided(self, transfer: Transfer) -> bool:
        """True if one end of the transfer has never been fast."""
        return not all(map(self.is_cleared, _sides(transfer)))

    def _suspects(self, nics: Sequence[ProbedNic]) -> Iterator[Side]:
        for nic in nics:
            for side in self.sides_of(nic):
                if side in self._by_side and not self.is_cleared(side) and not self.is_to_blame(side):
                    yield side


def _sides(transfer: Transfer) -> tuple[Side, Side]:
    return (transfer.source, "sends"), (transfer.target, "receives")


def _other_side(transfer: Transfer, side: Side) -> Side:
    sending, receiving = _sides(transfer)
    return receiving if side == sending else sending


def _usual_ceilings(transfers: Sequence[Transfer]) -> dict[int, float]:
    """Return each rail's usual maximum rate, so that a NIC with a slow link is not compared only with itself."""
    counts = Counter((transfer.source.rail, transfer.source.gbps) for transfer in transfers)
    return dict(sorted(counts, key=lambda key: (counts[key], key[1])))
