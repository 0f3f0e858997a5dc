"""A host's root as a folder, and the folders where Kubernetes puts NVIDIA's driver."""

import os

import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.nic.queries.addresses import ADDRESSES
from hostcheck.collectors.sources import driver_roots
from hostcheck.collectors.sources.base import Budget
from hostcheck.collectors.sources.host_root import HostRoot
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.collectors.sources.vantage import NO_NETWORK, NO_PROCESSES, Vantage, read_vantage
from tests.builder import gpu_server

OPERATOR, GKE = driver_roots.DRIVER_ROOTS


def host(folder, *, has_pids=True, has_network=True, **files):
    server = gpu_server(1)
    server.files |= {"/etc/hostname": "gpu-01\n", "/proc/sys/kernel/hostname": "gpu-01" if has_network else "a-pod"}
    server.files["/proc/self/status"] = "Uid:\t0\nNSpid:\t4242" + "\t7" * (not has_pids) + "\nCapEff:\t0\n"
    server.links["/proc/self/ns/net"] = "net:[1]" if has_network else "net:[2]"
    server.files |= files
    return server.write(folder)


def put_driver(top, root, programs, libraries):
    for folder in (programs, libraries):
        (top / root[1:] / folder).mkdir(parents=True)
    (library := top / root[1:] / libraries / "libnvidia-ml.so.570").touch()
    (library.parent / "libnvidia-ml.so.1").symlink_to(f"/{libraries}/{library.name}")
    (program := top / root[1:] / programs / "nvidia-smi").write_text('#!/bin/sh\necho "$LD_PRELOAD"')
    program.chmod(0o755)
    return program, library


def test_links_resolve_below_the_root_and_never_in_the_container(tmp_path):
    source = HostRoot(host(tmp_path, **{"/run/real": "the host's"}))
    (tmp_path / "var").mkdir()
    (tmp_path / "var/run").symlink_to("/run")
    (tmp_path / "etc/out").symlink_to("../" * 20 + "bin/sh")
    (tmp_path / "etc/loop").symlink_to("/etc/loop")
    assert (source.attribute("/var/run/real").value, source.link("/var/run").value) == ("the host's", "/run")
    assert source.read("/etc/out").absent and "too many levels" in source.read("/etc/loop").why


def test_what_belongs_to_a_namespace_that_is_not_shared_is_unknown(tmp_path):
    whole, confined = HostRoot(host(tmp_path / "a")), HostRoot(host(tmp_path / "b", has_pids=False, has_network=False))
    assert (read_vantage(whole), read_vantage(confined)) == (Vantage(True), Vantage(True, False, True, True))
    assert whole.listing("/proc").known and confined.listing("/proc").why == NO_PROCESSES
    for path in ("/proc/sys/net/ipv4/conf/all/arp_ignore", "/sys/class/infiniband/mlx5_0/ports/1/gids/3"):
        assert whole.read(path).known and confined.read(path).why == NO_NETWORK
    assert confined.query(ADDRESSES).why == NO_NETWORK
    assert confined.hostname().value == "gpu-01"
    assert confined.attribute("/sys/class/infiniband/mlx5_0/ports/1/state").known


@pytest.mark.parametrize(("has_pids", "has_network"), [(False, True), (True, False), (False, False)])
def test_without_a_namespace_run_says_so_and_raises_no_false_alarm(
    hostcheck, tmp_path, monkeypatch, has_pids, has_network
):
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path / "state"))
    root = host(
        tmp_path / "host", has_pids=has_pids, has_network=has_network, **{"/etc/nccl.conf": "NCCL_IB_DISABLE=1"}
    )
    ran = hostcheck("run", "--host-root", root)
    said = " ".join(ran.out.split())
    assert ran.status == 0 and "gpu-01: OK" not in said
    assert ("(hostPID)" in said, "(hostNetwork)" in said) == (not has_pids, not has_network)


def test_the_variable_stands_for_the_option_and_the_hosts_config_holds(hostcheck, tmp_path, monkeypatch):
    root = host(tmp_path / "host", **{"/etc/hostcheck/config.toml": "expect.gpus = 3"})
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("HOSTCHECK_HOST_ROOT", root)
    assert "device-missing" in hostcheck("run").out
    assert hostcheck("run", "--from", gpu_server(1).write(tmp_path / "capture")).status == 0
    assert "cannot be used with --from" in hostcheck("run", "--from", root, "--host-root", root).err


@pytest.mark.parametrize(("name", "said"), [("missing", "there is no folder"), (".", "is not a host's root")])
def test_a_folder_that_is_no_root_is_refused(tmp_path, name, said):
    with pytest.raises(InputError, match=said):
        HostRoot(str(tmp_path / name))


@pytest.mark.parametrize(
    "layout", [(OPERATOR, "usr/bin", "usr/lib/x86_64-linux-gnu"), (GKE, "bin", "lib64"), ("/", "usr/bin", "usr/lib64")]
)
def test_nvidia_smi_runs_with_its_own_roots_library_from_when_that_appears(tmp_path, layout):
    (tmp_path / "etc").mkdir()
    source = HostRoot(str(tmp_path))
    assert source.command("nvidia-smi").absent
    _, library = put_driver(tmp_path, *layout)
    source.renew()
    assert source.output("nvidia-smi").value == f"{library}\n"


def test_on_the_host_a_driver_root_comes_before_the_path(tmp_path, monkeypatch):
    stale, _ = put_driver(tmp_path, "/old", "bin", "lib64")
    _, library = put_driver(tmp_path, OPERATOR, "usr/bin", "usr/lib64")
    search = driver_roots.nvidia_smi_in
    monkeypatch.setattr(driver_roots, "nvidia_smi_in", lambda roots: search(roots, str(tmp_path)))
    monkeypatch.setenv("PATH", str(stale.parent))
    assert LiveSource().output("nvidia-smi").value == f"{library}\n"


@pytest.mark.parametrize("folder", ["home/kubernetes", "home/kubernetes/bin/nvidia/bin"])
def test_a_program_that_someone_else_could_have_put_there_is_not_run(tmp_path, folder):
    put_driver(tmp_path, GKE, "bin", "lib64")
    assert driver_roots.nvidia_smi_in([GKE], str(tmp_path))
    os.chown(tmp_path / folder, 4321, -1) if os.geteuid() == 0 else os.chmod(tmp_path / folder, 0o777)
    assert driver_roots.nvidia_smi_in([GKE], str(tmp_path)) is None


def test_a_sticky_folder_may_hold_a_driver_root(tmp_path):
    put_driver(tmp_path, OPERATOR, "usr/bin", "usr/lib64")
    (tmp_path / "run").chmod(0o1777)
    assert driver_roots.nvidia_smi_in([OPERATOR], str(tmp_path))


def test_a_link_that_someone_else_could_have_put_there_is_not_followed(tmp_path):
    put_driver(tmp_path, "/image/nvidia", "bin", "lib64")
    (home := tmp_path / "home/kubernetes").mkdir(parents=True)
    (home / "bin").symlink_to("/image")
    assert driver_roots.nvidia_smi_in([GKE], str(tmp_path))
    home.chmod(0o777)
    assert driver_roots.nvidia_smi_in([GKE], str(tmp_path)) is None


def test_of_a_pods_sys_only_a_real_sysfs_is_read(tmp_path):
    (fake := tmp_path / "proc/1/root/sys/class").mkdir(parents=True)
    os.mkfifo(fake / "pipe")
    (tmp_path / "proc/2").mkdir()
    (tmp_path / "proc/2/root").symlink_to("/")
    source, budget = LiveSource(root=str(tmp_path)), Budget("test", 1)
    assert (
        "in the place of its sysfs"
        in source.budgeted(budget, "a").in_sysfs_of(1).read("/proc/1/root/sys/class/pipe").why
    )
    real = source.budgeted(budget, "b").in_sysfs_of(2)
    assert real.attribute("/proc/2/root/sys/class/net/lo/ifindex").value == "1"
    assert not real.read("/proc/2/root/sys/../etc/passwd").known
