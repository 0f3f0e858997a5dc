from tests.builder import gpu_server
from tests.checking import check
from tests.rules.results import only_finding


def test_a_lossless_priority_needs_a_buffer(server):
    path = "/queries/dcb_rail0.json"
    server.files[path] = server.tree().files[path].replace(b"156096", b"0")
    assert "buffer of size 0" in only_finding(check(server)).what


def test_a_virtual_function_with_no_dcb_is_unchecked():
    server = gpu_server(1, name="rocep1s0f0v1")
    server.files["/queries/dcb_rail0.json"] = None
    result = check(server)
    assert (result.alarms, result.results["pfc-disabled"]) == (set(), "skipped")
