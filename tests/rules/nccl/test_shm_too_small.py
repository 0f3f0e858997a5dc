import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.servers import with_files, with_job, with_nccl

RULE = "nccl-shm-too-small"


def with_shm(server, mib, pid="self"):
    mounts = f"tmpfs /dev/shm tmpfs rw,size=8k 0 0\nshm /dev/shm tmpfs rw,nosuid,size={mib * 1024}k,inode64 0 0\n"
    return with_files(server, {f"/proc/{pid}/mounts": mounts})


@pytest.mark.parametrize(
    ("gpus", "version", "mib", "severity"),
    [
        (2, "2.29.7", 64, "warning"),
        (1, "2.29.7", 64, None),
        (8, "2.22.3", 64, None),
        (2, "2.25.1", 64, None),
        (8, "2.25.1", 64, "info"),
        (8, "2.29.7", 1024, None),
        (8, "2.29.7", 0, None),
    ],
)
def test_the_room_needed_depends_on_the_ranks_and_the_release(gpus, version, mib, severity):
    result = check_job_view(with_shm(with_nccl(gpu_server(gpus), version), mib))
    assert [each.severity for each in result.findings if each.rule == RULE] == ([severity] if severity else [])


def test_a_mount_without_a_size_has_half_of_the_ram():
    server = with_files(gpu_server(2), {"/proc/self/mounts": "tmpfs /dev/shm tmpfs rw,nosuid 0 0\n"})
    assert check_job_view(server).results[RULE] == "pass"


def test_a_capture_without_the_mounts_does_not_pass():
    server = with_files(gpu_server(2), {"/capture.json": '{"format": 1, "hostname": "gpu-01"}'})
    assert check_job_view(server).results[RULE] == "skipped"


def test_a_job_that_has_connected_gets_only_a_note():
    server = with_shm(with_shm(with_job(gpu_server(2)), 64, 5000), 64, 5100)
    assert check(server).finding(RULE).severity == "info"


def test_the_messages():
    assert_messages(
        RULE,
        in_docker=check_job_view(with_files(with_shm(gpu_server(2), 64), {"/.dockerenv": ""})),
        room_for_some=check(with_shm(with_nccl(gpu_server(4), "2.25.1"), 64)),
    )
