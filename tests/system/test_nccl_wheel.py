"""The release of a real NCCL from PyPI, as installed and as a running process has it. Needs root."""

import json
import subprocess
import sys

import pytest

RELEASE = "2.21.5"
# It maps the library as a loader would, and runs none of it.
MAPS_IT = """
import mmap, sys
library = open(sys.argv[1], "rb")
mapped = mmap.mmap(library.fileno(), 4096, prot=mmap.PROT_READ)
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    options = ["--quiet", "--no-deps", "--no-cache-dir", "--target", folder / "lib/python3.12/site-packages"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, f"nvidia-nccl-cu12=={RELEASE}"], check=True)
    return folder


def versions(hostcheck, *options):
    return json.loads(hostcheck("nccl", "--format", "json", *options).out)["versions"]


def test_the_wheel_of_the_active_environment(environment, hostcheck):
    assert versions(hostcheck, "--env", f"VIRTUAL_ENV={environment}")["nccl"] == RELEASE


def test_a_process_that_has_it_under_a_name_that_tells_nothing(environment, hostcheck):
    library = environment / "libnccl.so.2"
    library.hardlink_to(next(environment.glob("lib/**/libnccl.so.2")))
    argv = [sys.executable, "-c", MAPS_IT, library]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert versions(hostcheck, "--pid", process.pid)["nccl"] == RELEASE
