"""hostcheck's prediction against what the real NCCL then does, on named and on random servers.

RANDOM_SERVERS sets how many random ones there are. Each runs with one release, and the two releases take turns.
"""

import os

import pytest

from tests.nccl.conftest import NEWEST, STABLE
from tests.nccl.observed import observe
from tests.nccl.servers import DESIGNS, random_server

SEEDS = range(int(os.environ.get("RANDOM_SERVERS", "32")))


def assert_agreement(cluster, server, record_property):
    host, job, real = observe(cluster, server)
    job.end()
    said = host.hostcheck("nccl")["nccl"]
    rings = said["rings"]
    bootstrap = next(step["reason"] for step in said["steps"] if step["name"] == "bootstrap")
    assert said["transport"] == real.transport
    assert set(said["devices"]) == real.devices
    assert bootstrap.split()[0] == real.bootstrap
    assert set(rings["used"]) <= real.ring_nics <= {*rings["used"], *rings["may_use"]}
    if real.transport == "rdma":
        assert rings["gpudirect"] in (real.gpudirect, None)
        record_property("the rings' NICs", not rings["may_use"])
        record_property("GPUDirect", rings["gpudirect"] is not None)
    else:
        assert said["gpudirect"] is False
    return rings


@pytest.mark.parametrize("design", DESIGNS)
def test_a_named_design(cluster, design, record_property):
    rings = assert_agreement(cluster, DESIGNS[design](), record_property)
    # "May" agrees with anything, so it is allowed only where it is known to be needed.
    if "nvlink" not in design and "no-switches" not in design:
        assert rings["left_out"] or not rings["may_use"]


@pytest.mark.parametrize(
    ("cluster", "seed"), [((STABLE, NEWEST)[seed % 2], seed) for seed in SEEDS], indirect=["cluster"]
)
def test_a_random_server(cluster, seed, record_property):
    assert_agreement(cluster, random_server(seed), record_property)
