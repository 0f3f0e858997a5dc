"""The bundle, in a root that has a shell and glibc, but no Python and no network. Needs root."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.artifacts import built, run
from tests.builder import gpu_server
from tests.rules.servers import with_nccl

GLIBC = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
PLACE = "opt/some place"


@pytest.fixture(scope="module")
def archive():
    return built("bundle")[0]


@pytest.fixture(scope="module")
def root(archive, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    needed = re.findall(r"(/\S+) \(0x", run("ldd", "/bin/sh"))
    beside_libc = Path(next(path for path in needed if path.endswith(GLIBC[0]))).parent
    for path in ("/bin/sh", *needed, *(f"{beside_libc}/{name}" for name in GLIBC)):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    for folder in (PLACE, "proc"):
        (root / folder).mkdir(parents=True)
    run("tar", "--extract", "--strip-components=1", "--file", archive, "--directory", root / PLACE)
    return root


def inside(root, *argv):
    # The loader finds the bundle's libraries by way of /proc.
    jail = ["unshare", "--net", "--pid", "--fork", "--mount-proc", f"--root={root}"]
    return run(*jail, *argv, env={"PATH": "/usr/bin:/bin", "PYTHONHOME": "/a/job", "PYTHONPATH": "/a/job"})


def test_it_checks_a_capture_and_the_live_host(root):
    server = gpu_server(2)
    server.nics[1].state = "DOWN"
    with_nccl(server, "2.4.2")
    server.write(root / "capture")
    run("tar", "--create", "--xz", "--file", root / "capture.tar.xz", "--directory", root, "capture")
    check = [f"/{PLACE}/hostcheck", "run", "--fail-on", "never"]
    assert "rdma-port-down" in inside(root, *check, "--from", "/capture.tar.xz")
    assert "nccl-ll-hang" in inside(root, *check, "--from", "/capture")
    assert "\nhostcheck_status 2" in inside(root, *check, "--from", "/capture", "--format", "prometheus")
    assert json.loads(inside(root, *check, "--format", "json"))["checks"]


def test_every_module_and_library_loads(root):
    program = """
import importlib, pkgutil, hostcheck, bz2, charset_normalizer, ctypes, gzip, lzma, psutil, pyexpat, pyudev, rich.console
for module in pkgutil.walk_packages(hostcheck.__path__, "hostcheck."):
    # The probe's worker runs under the system's Python, which has pyverbs.
    if module.name != "hostcheck.__main__" and not module.name.startswith("hostcheck.probe.verbs."):
        print(importlib.import_module(module.name).__name__)
"""
    assert "hostcheck.commands.serve" in inside(root, f"/{PLACE}/python/bin/python3", "-I", "-c", program)


def test_it_finds_its_own_py_spy(root):
    program = "from hostcheck.job.stacks import find_py_spy; print(*find_py_spy('py-spy').argv)"
    path = inside(root, f"/{PLACE}/python/bin/python3", "-I", "-c", program).strip()
    assert inside(root, path, "--version").startswith("py-spy")


def test_it_needs_no_newer_glibc_than_rhel_7_has(archive):
    assert tuple(map(int, re.search(r"-glibc(\d+)\.(\d+)", archive.name).groups())) <= (2, 17)


def test_through_a_link_it_installs_units_with_its_own_path(root, tmp_path):
    (tmp_path / "hostcheck").symlink_to(root / PLACE / "hostcheck")
    run("./hostcheck", "systemd", "install", "--root", "image", cwd=tmp_path)
    unit = tmp_path / "image/etc/systemd/system/hostcheck.service"
    assert f'ExecStart="{root / PLACE}/python/bin/python3" -I -m hostcheck systemd check' in unit.read_text()
    run("systemd-analyze", "verify", unit)
