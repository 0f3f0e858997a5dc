"""The limits of what a probe concludes from an incast and from its packets' TTL."""

import itertools
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from hostcheck.rules.views.fabric.probed_incast import pauses_received, pauses_sent, verdict_of
from hostcheck.rules.views.fabric.probed_paths import Place, hops, locate

MARKS = {"ecn_marked_packets": 9, "cnps_sent": 9}
HANDLED = {"cnps_handled": 9, "cnps_ignored": 0}


def incast(at_target=MARKS, at_senders=HANDLED, together_gbps=300, datagrams=0, marked_datagrams=0, is_plain=False):
    senders = [SimpleNamespace(has_plain_datagrams=each) for each in (False, is_plain)]
    figures = {"together_gbps": together_gbps, "datagrams": datagrams, "marked_datagrams": marked_datagrams}
    return SimpleNamespace(at_target=at_target, at_senders=at_senders, senders=senders, alone_gbps=400, **figures)


@pytest.mark.parametrize(
    ("seen", "verdict"),
    [
        (incast(), "ecn-works"),
        (incast(together_gbps=301), "not-congested"),
        (incast(together_gbps=0), "not-congested"),
        (incast(together_gbps=1), "ecn-works"),
        (incast(MARKS | {"discards": 4}, HANDLED | {"sequence_errors": 5}), "ecn-works"),
        (incast(MARKS | {"discards": 5}, HANDLED | {"sequence_errors": 5}), "lossy"),
        (incast({}, datagrams=8), "no-marks"),
        (incast({}, datagrams=7), "marks-unseen"),
        (incast({}, datagrams=8, is_plain=True), "marks-unseen"),
        (incast({}, datagrams=8, marked_datagrams=1), "marks"),
        (incast(at_senders={}), "marks"),
        (incast(at_senders={"cnps_handled": 9}), "notifications-received"),
    ],
)
def test_what_an_incast_shows(seen, verdict):
    assert verdict_of(seen) == verdict


@pytest.mark.parametrize("count", [0, 1])
def test_one_pause_frame_counts(count):
    seen = incast({"pause_frames_sent": count}, {"pause_frames_received": count})
    assert pauses_sent(seen) == pauses_received(seen) == bool(count)


@pytest.mark.parametrize(("arrived", "routers"), [([64], 0), ([61, 63], 1), ([65], 63), ([128], 0), ([254], 1)])
def test_routers_are_counted_from_the_nearest_usual_ttl(arrived, routers):
    assert hops(SimpleNamespace(hop_limits=arrived)) == routers


class Nic(NamedTuple):
    host: str
    name: str = "mlx5_0"
    rail: int = 0


class Path(NamedTuple):
    source: Nic
    target: Nic
    crosses_rails: bool = False


@pytest.mark.parametrize(
    ("hosts", "bad", "expected"),
    [
        ("abcde", "ba ca da", ["to"]),
        ("abcde", "ba ca", [""]),
        ("abcde", "ab ac ad", ["from"]),
        ("abcde", "ab ac ad ae ba ca da ea", ["to and from"]),
        ("abc", "ba", [""]),
        ("abc", "", []),
    ],
)
def test_a_nic_is_named_if_three_quarters_of_its_paths_have_the_symptom(hosts, bad, expected):
    paths = [Path(Nic(source), Nic(target)) for source, target in itertools.permutations(hosts, 2)]
    found = locate(paths, lambda path: path.source.host + path.target.host in bad.split())
    assert [place.direction for place in found] == expected


@pytest.mark.parametrize(("paths", "lines"), [(3, 3), (4, 4), (9, 4)])
def test_three_paths_are_quoted_and_the_rest_counted(paths, lines):
    assert len(Place(None, range(paths)).evidence(str)) == lines
