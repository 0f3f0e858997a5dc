"""Repeated `--from`, folders of texts, and the account of what was read."""

import gzip
import json

import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.inputs.opening import open_capture
from hostcheck.collectors.sources.account import read_account
from tests.collectors import tool_texts as texts
from tests.collectors.inputs.test_paste import FORMS, OUTPUTS
from tests.collectors.tool_texts import IBSTAT, MATRIX, XID

OTHER = "2: eth0: <BROADCAST,UP> mtu 1500\nlink/ether 02:00:00:00:00:01\n"


@pytest.fixture
def write(tmp_path):
    def write_(**files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [str(tmp_path / name) for name in files]

    return write_


def test_several_files_are_one_host(write, hostcheck):
    log, ports = write(log=XID, ports=gzip.compress(IBSTAT.encode()))
    report = json.loads(hostcheck("run", "--from", log, "--from", ports, "--format", "json").out)
    assert [nic["name"] for nic in report["nics"]] == ["mlx5_4"]
    assert "0000:13:00.0" in [subject for finding in report["findings"] for subject in finding["subjects"]]
    assert report["input"]["read"] == [{"file": log, "command": "dmesg"}, {"file": ports, "command": "ibstat"}]


def test_a_folder_names_each_file_that_it_does_not_read(write, tmp_path):
    write(a=MATRIX, empty="", notes="Dear support,", photo=b"PK\x03\x04", long="x\n" * 500_001)
    (tmp_path / "sub").mkdir()
    (tmp_path / "up").symlink_to(tmp_path / "a")
    capture = open_capture(str(tmp_path))
    assert capture.stored_commands() == ["nvidia-smi_topo_-m"]
    unread = [each.file.rpartition("/")[2] for each in read_account(capture).unread]
    assert unread == ["empty", "long", "notes", "photo", "sub", "up"]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (MATRIX, MATRIX.replace("PIX", "PXB"), "/a with .*/b: it holds 2 different outputs"),
        (f"me@gpu-01:~$ ibstat\n{IBSTAT}", f"me@gpu-02:~$ dmesg\n{XID}", "several hosts"),
        (texts.BUG_REPORT, f"Mar  2 09:00:00 gpu-02 kernel: {XID}", "several hosts"),
        (IBSTAT, MATRIX[:80], "/b: .*cut short"),
    ],
    ids=["two matrices", "prompts", "kernel logs", "one is cut"],
)
def test_texts_that_do_not_go_together_are_refused(first, second, cause, write):
    with pytest.raises(InputError, match=cause):
        open_capture(write(a=first, b=second))


def test_a_capture_goes_alone(write, tmp_path):
    (tmp_path / "capture" / "proc").mkdir(parents=True)
    with pytest.raises(InputError, match="give it alone"):
        open_capture([*write(a=IBSTAT), str(tmp_path / "capture")])


@pytest.mark.parametrize("name", OUTPUTS)
def test_another_programs_lines_are_named_and_a_tools_own_are_not(name, write):
    def unread(text):
        return read_account(open_capture(write(a=text))).unread

    for form in ("prompts", "indented", "unindented", "double spaced", "clush -b"):
        assert not unread(FORMS[form](OUTPUTS[name])), form
    for text in (f"{OTHER}{OUTPUTS[name]}", f"{OUTPUTS[name]}\n{OTHER}"):
        assert [each[1:] for each in unread(text)] == [("2 lines not understood", OTHER.partition("\n")[0])]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (IBSTAT + '{"temperature": 91}\n', "1 line not understood"),
        (texts.NVIDIA_TEXT.replace("GPUs                       : 1", "GPUs : 8"), "1 of 8 GPUs"),
        (texts.NVIDIA_TEXT.partition("    ECC Errors")[0], "only some of the sections"),
        (texts.NVIDIA_TEXT + texts.NVIDIA_XML, "is given too"),
    ],
    ids=["json", "one GPU", "cut", "twice"],
)
def test_what_is_missing_or_passed_over_is_said(text, why, write):
    (unread,) = read_account(open_capture(write(a=text))).unread
    assert why in unread.why


def test_the_report_says_it_harmlessly(write, hostcheck):
    (path,) = write(a=f"{IBSTAT}<img src=x>\x9b2J\n")
    text = " ".join(hostcheck("run", "--from", path).out.split())
    assert "Read: ibstat." in text
    assert '1 line not understood: "<img src=x>\\x9b2J"' in text
    assert "&lt;img src=x&gt;" in hostcheck("run", "--from", path, "--format", "html").out


def test_a_snapshot_stays_partial_without_the_users_words(write, hostcheck, tmp_path):
    (path,) = write(customer=f"password hunter2\n{IBSTAT}")
    hostcheck("snapshot", str(tmp_path / "snapshot.tar"), "--from", path)
    assert read_account(open_capture(str(tmp_path / "snapshot.tar"))).is_partial
    assert not [word for word in (b"hunter2", b"customer") if word in (tmp_path / "snapshot.tar").read_bytes()]
