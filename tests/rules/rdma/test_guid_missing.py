from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.platforms import with_virtual_functions

RULE = "rdma-guid-missing"


def without_guid(address=True):
    server = with_virtual_functions(gpu_server(2), address)
    server.files[f"{server.nics[2].pci.folder}/infiniband/vf0/node_guid"] = "0000:0000:0000:0000\n"
    return server


def test_only_the_function_without_a_guid_is_noted():
    server = without_guid()
    assert check(server).subjects(RULE) == {"vf0", server.nics[2].pci.bdf}
    assert check(with_virtual_functions(gpu_server(2))).results[RULE] == "pass"


def test_a_function_that_waits_for_a_pod_needs_none_yet():
    server = without_guid(address=False)
    del server.nccl_conf["NCCL_IB_HCA"]
    assert check(server).results[RULE] == "pass"


def test_the_messages():
    assert_messages(RULE, a_virtual_function=check(without_guid()))
