from tests.checking import check
from tests.rules.results import placed
from tests.rules.servers import switchless_server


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
