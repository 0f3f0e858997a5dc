"""The record of releases, in a report and in `compare`."""

import pytest

from hostcheck.outputs.commands.nccl import as_text
from hostcheck.outputs.terminal import screen_for
from tests.builder import LIBRARIES
from tests.checking import check, check_job_view
from tests.fleets import alarms, compare
from tests.job_hosts import add_rank, put_in_pod
from tests.rules.results import as_json
from tests.rules.servers import OFI, changed, with_files, with_nccl
from tests.software_hosts import SIZES, aws_server, broadcom_server, library, nvidia_server, with_rank

PACKAGES = "/venv/lib/python3.12/site-packages"
WHEEL = f"{PACKAGES}/nvidia/nccl/lib/libnccl.so.2"
SLURM = {"SLURM_JOB_ID": 4711}


def of_job(server, *mapped):
    return as_json(check(add_rank(server, 5000, SIZES, maps=mapped)))["jobs"][0]["versions"]


def wheels(*releases):
    return {f"{PACKAGES}/nvidia_nccl_cu12-{release}.dist-info/RECORD": "" for release in releases}


def named(*servers):
    return [changed(server, hostname=f"gpu-{number}") for number, server in enumerate(servers, 1)]


def test_a_host_and_its_job_each_have_a_record():
    server = with_rank(with_nccl(aws_server(), "2.27.7"), "2.30.7")
    report = as_json(check(server))
    assert report["versions"] == {
        "nccl": "2.27.7",
        "aws-ofi-nccl": "1.21.0",
        "libfabric": "2.1.0",
        "efa-installer": "1.47.0",
        "rdma-core": "60.0",
        "nvidia-driver": "570.133.20",
        "nic-firmware": "28.39.1002",
        "kernel": "6.8.0-60-generic",
        "plugin": "Libfabric",
    }
    assert report["jobs"][0]["versions"] == report["versions"] | {"nccl": "2.30.7"}
    said = as_text(check_job_view(server, pid=5000).report, screen_for("a file"))
    assert "Versions: NCCL 2.30.7; aws-ofi-nccl 1.21.0; Libfabric 2.1.0;" in said


@pytest.mark.parametrize(
    ("files", "mapped", "release"),
    [
        ({WHEEL: "", **wheels("2.21.5")}, WHEEL, "2.21.5"),
        ({WHEEL: library(b"NCCL version 2.27.3+cuda12.9"), **wheels("2.21.5")}, WHEEL, "2.27.3"),
        ({WHEEL: "", **wheels("2.21.5", "2.27.3")}, WHEEL, None),
        ({WHEEL: library(b"NCCL version 2.27.3+cuda12.9"), **wheels("2.27.3")}, f"{WHEEL} (deleted)", None),
        ({}, "/usr/lib/libnccl.so.2.26.2 (deleted)", "2.26.2"),
        ({"/t/libtorch_cuda.so": library(b"NCCL version 2.14.3+cuda11.7")}, "/t/libtorch_cuda.so", "2.14.3"),
    ],
)
def test_nccl_is_known_by_its_own_text_before_any_name(files, mapped, release):
    assert of_job(with_files(nvidia_server(), files), mapped).get("nccl") == release


def test_rccl_and_rocm_by_their_files_names():
    rccl, runtime = "/opt/rocm/lib/librccl.so.1.0.60201", "/opt/rocm/lib/libamdhip64.so.6.3.60303"
    assert of_job(broadcom_server(), rccl).items() >= {"rccl": "2.20.5", "rocm": "6.2.1"}.items()
    assert of_job(broadcom_server(), rccl, runtime).items() >= {"rccl": "2.20.5", "rocm": "6.3.3"}.items()


@pytest.mark.parametrize(("suffix", "release"), [("1.20.0", "1.17.0"), ("1.25.0", "1.22.0"), ("1.29.1", "2.3.1")])
def test_libfabrics_suffix_is_not_its_release(suffix, release):
    server = with_files(aws_server(), {f"{LIBRARIES}/libfabric.so.{suffix}": ""})
    server.links[f"{LIBRARIES}/libfabric.so.1"] = f"libfabric.so.{suffix}"
    assert as_json(check(server))["versions"]["libfabric"] == release


def test_compare_finds_the_host_on_which_a_job_has_another_nccl():
    def fleet(*releases, env=SLURM):
        return named(*(with_rank(nvidia_server(), release, env) for release in releases))

    assert alarms(compare(fleet("2.30.7", "2.27.7", "2.30.7"))) == [
        "gpu-2: Slurm job 4711 has NCCL 2.27.7, elsewhere 2.30.7"
    ]
    assert alarms(compare(fleet("2.30.7", "2.27.7"))) == [
        "gpu-[1-2]: Slurm job 4711 has NCCL 2.27.7 or 2.30.7, with no majority"
    ]
    assert not alarms(compare(fleet("2.30.7", "2.30.7")))
    assert not alarms(compare(fleet("2.30.7", "2.27.7", env=SLURM | {"WORLD_SIZE": 8})))


def test_two_jobs_may_differ():
    servers = (with_rank(nvidia_server(), release, {"SLURM_JOB_ID": release[2:4]}) for release in ("2.30.7", "2.27.7"))
    assert not alarms(compare(named(*servers)))


@pytest.mark.parametrize(
    ("address", "seconds_later", "findings"), [("bert-0", 60, 1), ("bert-1", 60, 0), ("bert-0", 86400, 0)]
)
def test_pods_are_one_job_by_where_and_when_they_meet(address, seconds_later, findings):
    first = put_in_pod(with_rank(nvidia_server(), "2.30.7", {"MASTER_ADDR": "bert-0"}), 5000)
    second = changed(nvidia_server(), uptime=first.uptime + seconds_later)
    put_in_pod(with_rank(second, "2.27.7", {"MASTER_ADDR": address}), 5000, name="ml_bert-1")
    assert len(alarms(compare(named(first, second)))) == findings


def test_a_host_that_lacks_the_plugin_is_one_finding():
    servers = named(*(with_rank(aws_server(), "2.30.7", SLURM) for _ in range(3)))
    with_files(servers[1], {OFI: None})
    assert alarms(compare(servers)) == ["gpu-2: 1 of 3 has network plugin none, the rest Libfabric"]


def test_a_job_that_lacks_the_plugin_on_one_host():
    plugin = "/image/hpcx/lib/libnccl-net.so"
    servers = named(*(with_rank(nvidia_server(), "2.30.7", SLURM, maps=maps) for maps in ([plugin], [])))
    assert alarms(compare(servers)) == ["gpu-2: Slurm job 4711 has no network plugin, elsewhere IBext"]


def test_compare_holds_hosts_against_each_other_in_their_libraries():
    assert alarms(compare(named(aws_server(), aws_server(), aws_server("1.17.3", rdma_core="59.0")))) == [
        "gpu-3: 1 of 3 has rdma-core 59.0, the rest 60.0",
        "gpu-3: 1 of 3 has aws-ofi-nccl 1.17.3, the rest 1.21.0",
    ]
