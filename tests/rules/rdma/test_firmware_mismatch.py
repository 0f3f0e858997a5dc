import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import changed, odd_rail

RULE = "rdma-firmware-mismatch"


def test_of_two_firmwares_the_older_is_flagged():
    server = gpu_server(2, firmware="28.10.1")
    server.nics[1].firmware = "28.9.1"
    assert check(server).finding("rdma-firmware-mismatch").label == "mlx5_1"


def test_the_majority_is_right_though_it_is_older():
    assert check(odd_rail(firmware="28.43.1014")).finding(RULE).label == "mlx5_1"


def test_another_board_may_run_other_firmware():
    server = odd_rail(firmware="28.36.1010")
    server.files[f"{server.nics[1].pci.folder}/infiniband/mlx5_1/board_id"] = "DEL0000000051"
    assert check(server).results[RULE] == "pass"


@pytest.mark.parametrize(("model", "result"), [(0x1021, "fail"), (0x1023, "pass")])
def test_without_a_board_id_the_model_tells_what_is_alike(model, result):
    server = odd_rail(firmware="28.36.1010")
    server.files |= {f"{nic.pci.folder}/infiniband/{nic.name}/board_id": None for nic in server.nics}
    server.nics[1].pci.device = model
    assert check(server).results[RULE] == result


def test_a_lone_rail_is_not_judged():
    assert check(gpu_server(1)).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(RULE, a_replaced_card=check(odd_rail(firmware="28.36.1010")))


def test_soft_roce_has_no_firmware():
    server = gpu_server(2)
    for number, nic in enumerate(server.nics):
        changed(nic, name=f"rxe{number}", firmware=f"0.{number}")
        nic.pci.driver = None
        server.files[f"{nic.pci.folder}/infiniband/{nic.name}/node_desc"] = "rxe\n"
    assert check(server).results[RULE] == "not-applicable"
