"""`gpudirect-unavailable` where only the sends lack it, and across a desktop CPU."""

import json

import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.nccl.servers import without_nvlink
from tests.rules.servers import switchless_server, with_files

RULE = "gpudirect-unavailable"
CORE = ("GenuineIntel", "13th Gen Intel(R) Core(TM) i9-13900K")
RYZEN = ("AuthenticAMD", "AMD Ryzen 9 7950X 16-Core Processor")
WORKSTATIONS = [
    ("GenuineIntel", "Intel(R) Core(TM) i9-10980XE CPU @ 3.00GHz"),
    ("GenuineIntel", "Intel(R) Xeon(R) w7-3465X"),
    ("AuthenticAMD", "AMD Ryzen Threadripper PRO 7975WX 32-Cores"),
]


def with_cpu(cpu):
    text = "vendor_id\t: {}\nmodel name\t: {}\nflags\t: fpu\n".format(*cpu)
    return with_files(switchless_server(), {"/proc/cpuinfo": text})


@pytest.mark.parametrize("cpu", [CORE, RYZEN, *WORKSTATIONS])
def test_gpudirect_is_never_advised_across_a_desktop_cpu(cpu, hostcheck, tmp_path):
    server, is_advised = with_cpu(cpu), cpu in WORKSTATIONS
    for result in (check(server), check_job_view(server)):
        assert any("NCCL_NET_GDR_LEVEL=" in finding.fix for finding in result.findings) == is_advised
    suggested = hostcheck("nccl", "--suggest", "--format", "json", "--from", server.write(tmp_path))
    assert ("NCCL_NET_GDR_LEVEL" in json.loads(suggested.out)) == is_advised


@pytest.mark.parametrize("cpu", [CORE, RYZEN, *WORKSTATIONS])
def test_forcing_it_is_an_alarm_where_reads_are_known_to_fail(cpu):
    assert (RULE in check(with_cpu(cpu), env={"NCCL_NET_GDR_LEVEL": "PHB"}).alarms) == (cpu is CORE)


def test_reads_that_are_switched_off():
    assert RULE in check(gpu_server(2), env={"NCCL_NET_GDR_READ": "0"}).alarms
    assert RULE in check(without_nvlink(gpu_server(2)), env={"NCCL_NET_GDR_READ": "0"}).notes
    assert check(gpu_server(2), env={"NCCL_NET_GDR_READ": "1"}).results[RULE] == "pass"


@pytest.mark.parametrize(("env", "is_noted"), [({}, True), ({"NCCL_NET_GDR_READ": "1"}, False)])
def test_reads_are_off_by_default_on_old_gpus_without_nvlink(env, is_noted):
    server = without_nvlink(gpu_server(2))
    for gpu in server.gpus:
        gpu.pci.device = 0x1DB4  # V100 PCIe
    assert (RULE in check(server, env=env).notes) == is_noted
