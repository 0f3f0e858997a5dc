import pytest

from hostcheck.collectors.machine.system import read_system
from tests.builder import gpu_server


@pytest.mark.parametrize(
    ("root", "in_container"), [("259:2 /", False), ("0:61 /", True), ("259:2 /enroot/pytorch", True), (None, True)]
)
def test_mounts_of_its_own_make_a_container_only_on_another_root(root, in_container):
    server = gpu_server(1)
    server.links |= {"/proc/1/ns/mnt": "mnt:[1]", "/proc/self/ns/mnt": "mnt:[2]"}
    server.files["/proc/1/mountinfo"] = "29 1 259:2 / / rw - ext4 /dev/root rw\n30 29 0:5 / /dev rw - devtmpfs udev rw"
    server.files["/proc/self/mountinfo"] = root and f"412 380 {root} / ro - ext4 /dev/root rw\n"
    assert read_system(server.capture()).in_container == in_container
