from tests.builder import gpu_server
from tests.checking import check


def test_a_slow_gpu_tool_drains_no_node_unless_the_driver_is_kept_loaded():
    server = gpu_server(2)
    server.files |= {"/commands/nvidia-smi_-q_-x": "", "/commands/nvidia-smi_-q_-x.status": "none"}
    assert check(server).finding("gpu-driver-unresponsive").severity == "warning"
    server.add_process(600, "nvidia-persiste")
    assert check(server).finding("gpu-driver-unresponsive").severity == "critical"
