"""Which NIC a probe's transfers blame, and which pairs it tries next."""

from typing import NamedTuple

import pytest

from hostcheck.rules.views.fabric.probed_speeds import Speeds


class Nic(NamedTuple):
    name: str
    rail: int = 0
    gbps: float = 100


class Transfer(NamedTuple):
    source: Nic
    target: Nic
    gbps: float


def speeds(least_share=0.9, **gbps):
    """`ab=40` is a transfer from a to b."""
    return Speeds([Transfer(Nic(pair[0]), Nic(pair[1]), rate) for pair, rate in gbps.items()], least_share)


@pytest.mark.parametrize(
    ("usual", "odd", "is_slow"),
    [(90, 89, True), (90, 90, False), (89, 88, False), (50, 35, False), (50, 34, True), (0, 0, True)],
)
def test_a_transfer_is_held_to_the_least_share_only_where_most_reach_it(usual, odd, is_slow):
    found = speeds(ab=usual, cd=usual, ef=usual, gh=odd)
    assert found.is_slow(found.transfers[-1]) == is_slow


def test_the_upper_quartile_is_typical():
    assert speeds(ab=10, cd=20, ef=30, gh=40, ij=50, kl=60, mn=70, op=80).typical_share == 0.7
    assert speeds().typical_share == 0


@pytest.mark.parametrize(
    ("gbps", "is_to_blame"),
    [
        ({"ab": 9, "ac": 9, "db": 99}, True),
        ({"ab": 9, "db": 99}, False),
        ({"ab": 9, "ac": 9, "de": 99}, False),
        ({"ab": 9, "ac": 99, "db": 99}, False),
    ],
    ids=str,
)
def test_a_sender_is_to_blame_once_it_was_slow_twice_and_with_a_good_partner(gbps, is_to_blame):
    assert speeds(**gbps).is_to_blame((Nic("a"), "sends")) == is_to_blame


@pytest.mark.parametrize(
    ("gbps", "names", "pairs"),
    [
        ({"ab": 9, "cd": 99}, "abcd", ["ad", "cb"]),
        ({"ab": 9, "cd": 99, "de": 99}, "abd", ["ad"]),
        ({"ab": 9, "cd": 9, "ef": 99}, "abcd", ["ac", "db"]),
        ({"ab": 9, "cb": 99}, "ab", ["ab"]),
        ({"ab": 9, "ef": 99}, "ab", []),
    ],
    ids=str,
)
def test_a_suspect_is_tried_with_a_new_partner_and_a_good_one_first(gbps, names, pairs):
    assert [source.name + target.name for source, target in speeds(**gbps).retries(list(map(Nic, names)))] == pairs


def test_a_nic_is_fast_only_in_both_directions():
    found = speeds(ab=99, bc=99)
    assert [(found.is_fast(Nic(name)), found.best_sent(Nic(name))) for name in "abc"] == [
        (False, 99),
        (True, 99),
        (False, 0),
    ]
