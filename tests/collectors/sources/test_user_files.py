"""What is read for a job, on the real file system. The files are the tester's, and the job is someone else."""

import os
import struct

import pytest

from hostcheck.collectors.job.process_root import ProcessRoot
from hostcheck.collectors.sources.base import Budget, User
from hostcheck.collectors.sources.live import LiveSource

STRANGER = User(54321, frozenset({54321}))
COLLEAGUE = User(54321, frozenset({os.getegid()}))


@pytest.fixture
def home(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/conf").write_text("text")
    for path, mode in ((tmp_path, 0o755), (tmp_path / "etc", 0o755), (tmp_path / "etc/conf", 0o644)):
        path.chmod(mode)
    return tmp_path


def view(root, user=STRANGER):
    return LiveSource().budgeted(Budget("test", 1), "someone").as_user(str(root), user)


def read(root, path="/etc/conf", user=STRANGER):
    return ProcessRoot(view(root, user), str(root)).text(path, str, 100)


@pytest.mark.parametrize(
    ("path", "mode", "user", "may_read"),
    [
        ("etc/conf", 0o604, STRANGER, True),
        ("etc/conf", 0o640, STRANGER, False),
        ("etc/conf", 0o640, COLLEAGUE, True),
        ("etc/conf", 0o604, COLLEAGUE, False),
        ("etc/conf", 0o600, User(os.geteuid()), True),
        ("etc/conf", 0o600, STRANGER._replace(reads_everything=True), True),
        ("etc", 0o701, STRANGER, True),
        ("etc", 0o744, STRANGER, False),
        ("", 0o700, STRANGER, False),
    ],
)
def test_a_file_is_there_only_if_the_job_may_reach_and_read_it(home, path, mode, user, may_read):
    (home / path).chmod(mode)
    fact = read(home, user=user)
    assert (fact.or_none(), fact.absent) == (("text", False) if may_read else (None, True))


def test_a_closed_folder_shows_no_names(home):
    (home / "etc").chmod(0o700)
    assert view(home).listing(f"{home}/etc").absent
    assert view(home).exists(f"{home}/etc/conf").value is False


@pytest.mark.parametrize(("allowed", "others", "text"), [(4, 0, "text"), (0, 4, None)])
def test_an_access_list_comes_before_the_mode(home, allowed, others, text):
    entries = [(0x01, 6, 0), (0x02, allowed, STRANGER.uid), (0x04, 4, 0), (0x10, 4, 0), (0x20, others, 0)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(home / "etc/conf", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no access lists")
    assert read(home).or_none() == text


def test_links_are_followed_inside_the_jobs_root_and_with_its_permissions(home):
    (home / "link").symlink_to("/../etc/conf")
    assert read(home, "/link").value == "text"
    (home / "etc").chmod(0o700)
    assert read(home, "/link").absent


@pytest.mark.parametrize("swapped", ["etc", "etc/conf"])
def test_a_link_that_is_swapped_in_after_the_path_was_resolved_is_not_followed(home, swapped):
    root = ProcessRoot(view(home), str(home))
    assert root.real_path("/etc/conf") == "/etc/conf"
    (home / swapped).rename(home / "moved")
    (home / swapped).symlink_to(home / "moved")
    assert not root.text("/etc/conf", str, 100).known


def test_a_pipe_is_not_opened(home):
    os.mkfifo(home / "pipe", 0o644)
    pipe = os.open(home / "pipe", os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, b"for its reader")
    assert not read(home, "/pipe", User(os.geteuid())).known
    assert os.read(pipe, 99) == b"for its reader"
    os.close(pipe)


@pytest.mark.parametrize("path", ["/dev/zero", "/proc/version", "/proc/self/root/etc/passwd", "/sys/kernel/fscaps"])
def test_devices_and_the_kernels_files_are_not_read(path):
    assert not read(f"/proc/{os.getpid()}/root", path).known


def test_a_file_past_its_limit_or_behind_endless_links_is_unknown(home):
    (home / "etc/conf").write_text("x" * 101)
    (home / "loop").symlink_to("loop")
    assert [(fact.known, fact.absent) for fact in (read(home), read(home, "/loop"))] == [(False, False)] * 2
