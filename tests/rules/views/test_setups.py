from tests.checking import check
from tests.rules.results import transport


def test_the_environment_beats_the_users_file_which_beats_the_systems(server):
    server.nccl_conf["NCCL_IB_DISABLE"] = 1
    server.add_process("self", env={"HOME": "/home/ada"})
    server.files["/home/ada/.nccl.conf"] = "NCCL_IB_DISABLE=0\n"
    assert transport(check(server)) == "rdma"
    assert transport(check(server, env={"NCCL_IB_DISABLE": "1"})) == "socket"
    assert transport(check(server, env={"NCCL_CONF_FILE": "/missing"})) == "socket"
