import functools
import subprocess
from pathlib import Path

import pytest

from tests.nccl.hosts import Cluster

STABLE, NEWEST = "trixie", "sid"
UNKNOWN_RELEASE = 77


@functools.cache
def _build(suite):
    return subprocess.run([Path(__file__).with_name("build"), suite], capture_output=True, text=True)


def _cluster_of(suite, folder):
    built = _build(suite)
    if built.returncode == UNKNOWN_RELEASE and suite != STABLE:
        pytest.skip(built.stderr.splitlines()[-1])
    assert built.returncode == 0, built.stderr
    cluster = Cluster(folder, Path(built.stdout.strip()))
    yield cluster
    cluster.close()


@pytest.fixture(params=[STABLE, NEWEST])
def cluster(request, tmp_path):
    """An empty cluster. The test runs once with each release of NCCL."""
    yield from _cluster_of(request.param, tmp_path)


@pytest.fixture
def stable_cluster(tmp_path):
    """An empty cluster with the NCCL of Debian's stable release, which is never skipped."""
    yield from _cluster_of(STABLE, tmp_path)


@pytest.fixture
def newest_cluster(tmp_path):
    """An empty cluster with Debian's newest NCCL, for tests of what the stable one lacks, such as RAS."""
    yield from _cluster_of(NEWEST, tmp_path)


def pytest_terminal_summary(terminalreporter):
    """Print how often the differential test got a definite answer from hostcheck, and not "may"."""
    answers = [answer for report in terminalreporter.stats.get("passed", []) for answer in report.user_properties]
    for subject in dict(answers):
        definite = [is_definite for name, is_definite in answers if name == subject]
        terminalreporter.write_line(f"Definite about {subject} on {sum(definite)} of {len(definite)} servers on RDMA")
