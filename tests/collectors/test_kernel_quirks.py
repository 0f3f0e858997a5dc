"""What a running kernel shows, and a tidy capture does not."""

import json

import pytest

from hostcheck.collectors.fact import Cause
from hostcheck.collectors.host import collect
from hostcheck.collectors.job.process import read_process
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.manifest import PATH, Manifest
from hostcheck.collectors.sources.recorder import Recorder
from tests.builder import gpu_server


@pytest.mark.parametrize("environ", ["\0" * 40, "10-100 startups\0\0\0\0", "dp=2\0\0\0\0"])
def test_a_title_is_not_taken_for_variables(environ):
    server = gpu_server(1)
    server.add_process(77, maps=["/opt/libnccl.so.2"], opens=["/dev/nvidia0"])
    server.files["/proc/77/environ"] = environ
    recorder = Recorder(server.capture())
    first = collect(recorder)
    recorder.tree().add_file(PATH, Manifest(listings=recorder.listings, misses=recorder.misses).to_bytes())
    for host in (first, collect(Capture(recorder.tree(), "snapshot"))):
        assert [rank.process.variables.cause for rank in host.processes.ranks] == [Cause.OVERWRITTEN]


@pytest.mark.parametrize(("namespace", "may_lock"), [("user:[4026531837]", True), ("user:[4026532601]", False)])
def test_a_capability_lifts_the_memlock_limit_only_in_the_first_user_namespace(namespace, may_lock):
    server = gpu_server(1)
    server.add_process(77)
    server.files["/proc/77/status"] = "CapEff:\t000001ffffffffff\n"
    server.links["/proc/77/ns/user"] = namespace
    assert read_process(server.capture(), 77).may_lock_memory.value is may_lock


def test_a_gid_from_another_namespace_names_no_interface_of_ours():
    server = gpu_server(2)
    nic, other = server.nics
    names = f"{nic.pci.folder}/infiniband/{nic.name}/ports/1/gid_attrs/ndevs"
    server.files |= {f"{names}/0": other.netdev, f"{names}/1": "net1"}
    (port,) = collect(server.capture()).rdma.value[0].ports
    assert [gid.netdev for gid in port.gids.value.values()] == [None, None, nic.netdev, nic.netdev]
    assert port.netdev == nic.netdev


def test_a_virtual_function_has_no_payload_size_of_its_own():
    server = gpu_server(1)
    function = server.nics[0].pci
    function.payload = 128
    server.links[f"{function.folder}/physfn"] = "../0000:ff:00.0"
    assert collect(server.capture()).pci.value[function.bdf].config.value.max_payload is None


def test_verbs_is_asked_only_about_devices_that_can_be_opened():
    server = gpu_server(3)
    server.files |= {"/dev/infiniband/uverbs0": None, "/queries/forbidden_nodes.json": '["uverbs1"]'}
    server.files[f"/queries/verbs_{server.nics[2].name}.json"] = json.dumps({server.nics[2].name: {"mtus": [512]}})
    assert collect(server.capture()).active_mtus.active_mtu("mlx5_2", 1).value == 512
