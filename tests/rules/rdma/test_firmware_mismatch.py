from tests.builder import gpu_server
from tests.checking import check


def test_of_two_firmwares_the_older_is_flagged():
    server = gpu_server(2, firmware="28.10.1")
    server.nics[1].firmware = "28.9.1"
    assert check(server).finding("rdma-firmware-mismatch").label == "mlx5_1"
