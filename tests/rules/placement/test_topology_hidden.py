from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.results import placed
from tests.rules.servers import changed, efa_server, switchless_server, with_files

RULE = "topology-hidden"


def test_a_flat_guest_is_hidden_until_it_has_a_topology_file():
    server = switchless_server()
    server.is_guest = True
    result = check(server)
    assert (result.alarms, result.results["gpu-nic-root-mismatch"]) == ({"topology-hidden"}, "skipped")
    pairs = "".join(
        f'<cpu numaid="{node}"><pci busid="ffff:ff:0{node}.0" class="0x060400">'
        f'<pci busid="{gpu.pci.bdf}" class="0x030200"/><pci busid="{nic.pci.bdf}" class="0x020700"/></pci></cpu>'
        for node, (gpu, nic) in enumerate(zip(server.gpus, reversed(server.nics), strict=True))
    )
    server.files["/opt/topo.xml"] = f'<system version="1">{pairs}</system>'
    server.nccl_conf["NCCL_TOPO_FILE"] = "/opt/topo.xml"
    result = check(server)
    assert (result.alarms, placed(result)) == (set(), [("mlx5_1", "PIX"), ("mlx5_0", "PIX")])


def guest(server):
    return changed(server, is_guest=True)


def test_a_guest_that_shows_its_switches_passes():
    assert check(guest(gpu_server(2))).results[RULE] == "pass"


def test_bare_metal_efa_and_a_guest_without_a_fabric_are_not_judged():
    servers = switchless_server(), guest(efa_server()), guest(switchless_server(nic_nodes=()))
    assert {check(server).results[RULE] for server in servers} == {"not-applicable"}


def test_a_flat_host_that_may_be_a_guest_is_unchecked():
    assert check(with_files(switchless_server(), {"/proc/cpuinfo": None})).results[RULE] == "skipped"


def test_the_messages():
    lone, foreign = guest(switchless_server()), guest(switchless_server())
    lone.remove(lone.gpus[1])
    foreign.nccl_conf["NCCL_TOPO_FILE"] = "/opt/topo.xml"
    foreign.files["/opt/topo.xml"] = (
        '<system><cpu numaid="0"><pci busid="0000:ee:00.0" class="0x030200"/></cpu></system>'
    )
    assert_messages(
        RULE, no_file=check(guest(switchless_server())), one_gpu=check(lone), another_machines_file=check(foreign)
    )
