import bz2
import contextlib
import gzip
import io
import lzma
import os
import sys
import tarfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.inputs import sos
from hostcheck.collectors.inputs.opening import open_capture
from hostcheck.collectors.sources import archive
from hostcheck.collectors.sources.account import read_account
from hostcheck.collectors.sources.base import MAX_READ_BYTES
from hostcheck.collectors.sources.live import LiveSource
from tests.collectors.tool_texts import IBSTAT, LSPCI, NVIDIA_TEXT, seeded

HOST = {"proc/uptime": b"12.5 0\n", "commands/ibstat": IBSTAT.encode()}


def tar_of(entries, layout=tarfile.PAX_FORMAT):
    """An entry is a file's bytes, a symbolic link's target, or a member's type and target."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=layout) as tar:
        for name, entry in entries.items():
            member = tarfile.TarInfo(name)
            if isinstance(entry, bytes):
                member.size = len(entry)
            else:
                member.type, member.linkname = (tarfile.SYMTYPE, entry) if isinstance(entry, str) else entry
            tar.addfile(member, io.BytesIO(entry) if member.size else None)
    return stream.getvalue()


@pytest.fixture
def open_bytes(tmp_path):
    def open_(data):
        (tmp_path / "input").write_bytes(data)
        return open_capture(str(tmp_path / "input"))

    return open_


@pytest.fixture(params=["folder", "tar"])
def open_entries(request, tmp_path, open_bytes):
    def open_folder(entries):
        for name, entry in entries.items():
            path = tmp_path / "capture" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(entry) if isinstance(entry, bytes) else path.symlink_to(entry)
        return open_capture(str(tmp_path / "capture"))

    return open_folder if request.param == "folder" else lambda entries: open_bytes(tar_of(entries))


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside" / "pci").mkdir(parents=True)
    (tmp_path / "outside" / "pci" / "lspci_-nnvv").write_text("private")
    return tmp_path / "outside"


def two_xz_streams(data):
    return lzma.compress(data[:700]) + bytes(4) + lzma.compress(data[700:])


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, two_xz_streams])
@pytest.mark.parametrize("content", [tar_of(HOST), IBSTAT.encode()], ids=["tar", "text"])
def test_files_and_pipes_plain_or_compressed(compress, content, open_bytes, monkeypatch):
    assert open_bytes(compress(content)).output("ibstat").value == IBSTAT
    reader, writer = os.pipe()
    os.write(writer, compress(content))
    os.close(writer)
    with open(reader) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert open_capture("-").output("ibstat").value == IBSTAT


def test_one_wrapper_folder(open_entries):
    capture = open_entries({"._gpu-01": b"", "gpu-01/proc/a": b"1", "gpu-01/proc/b": "/proc/a"})
    assert capture.number("/proc/b").value == 1


@pytest.mark.parametrize("layout", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_hard_links(layout, open_bytes):
    name = f"sys/{'a' * 90}/{'é' * 40}"
    entries = {name: b"1", "sys/b": b"2", "sys/c": (tarfile.LNKTYPE, "sys/b")}
    capture = open_bytes(tar_of(entries | ({} if layout == tarfile.USTAR_FORMAT else {"sys/d": f"/{name}"}), layout))
    assert (capture.number(f"/{name}").value, capture.number("/sys/c").value) == (1, 2)
    assert capture.number("/sys/d").or_none() == (None if layout == tarfile.USTAR_FORMAT else 1)


@seeded
@given(st.dictionaries(st.text("ab é=", min_size=1, max_size=150), st.binary(max_size=1100)), st.integers(1, 2))
def test_what_tarfile_writes_is_read_back(files, layout):
    tree = archive.load_archive(io.BytesIO(tar_of(files, layout)), "test", sos.is_bulk)
    assert tree.files == {f"/{name}": content for name, content in files.items()}


@seeded
@given(st.integers(0, 2500), st.binary(min_size=1, max_size=12))
def test_a_damaged_tar_gives_a_tree_or_an_input_error(at, rubbish):
    data = bytearray(tar_of({"é" * 60: b"1", "b": "c"}))
    data[at : at + len(rubbish)] = rubbish
    with contextlib.suppress(InputError):
        assert all(path.startswith("/") for path in archive.load_archive(io.BytesIO(data), "test", sos.is_bulk).files)


def test_the_zeros_that_tar_pads_sysfs_with_are_dropped(open_bytes):
    page = b"1\n".ljust(4096, b"\0")
    capture = open_bytes(tar_of({"sys/a/numa_node": page, "sys/a/config": page}))
    assert (capture.number("/sys/a/numa_node").value, capture.read("/sys/a/config").value) == (1, page)


def header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def xz_asking_for_4_gib():
    data = bytearray(lzma.compress(b"text"))
    data[16] = 40  # the first block's dictionary size
    data[20:24] = zlib.crc32(data[12:20]).to_bytes(4, "little")
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (tar_of(HOST)[:1024], "truncated"),
        (tar_of(HOST)[:1600], "truncated"),
        (gzip.compress(tar_of(HOST))[:-4], "truncated"),
        (lzma.compress(tar_of(HOST))[:-4], "truncated"),
        (bz2.compress(tar_of(HOST))[:-4], "truncated"),
        (bz2.compress(IBSTAT.encode()) + b"BZh9" + bytes(40), "damaged bzip2"),
        (lzma.compress(IBSTAT.encode()) + b"\xfd7zXZ" + bytes(40), "damaged xz"),
        (lzma.compress(IBSTAT.encode()) + xz_asking_for_4_gib(), "Memory usage limit"),
        (header("sys/a", 0) + header("sys/b", -1024) + bytes(1024), "size is negative|damaged tar"),
        (header("sys/a", 0) + header("pax", -1024, tarfile.XHDTYPE) + bytes(1024), "damaged tar"),
        (tar_of({f"{'a/' * 2000}{number}": b"" for number in range(20)}), "large extended header"),
        (gzip.compress(tar_of(HOST))[:-8] + bytes(8), "damaged gzip"),
        (tar_of(HOST).replace(b"ibstat", b"ibstaT"), "checksum"),
        (b"PK\x03\x04", "zip"),
        (tar_of({"notes.txt": b"1"}), "not a capture"),
        (tar_of({"capture.json": b'{"format": 99}'}), "Upgrade"),
        (header("sys/a", 1 << 40), "1 GiB for one member"),
        (header("pax", 1 << 30, tarfile.XHDTYPE), "extended header"),
        (header("pax", 0, tarfile.XHDTYPE) * 99, "extended header"),
        (tar_of({"a/" * 3000: b""}), "characters in a path"),
        (xz_asking_for_4_gib(), "Memory usage limit"),
        (gzip.compress(b"y" * (33 << 20), 1), "32 MiB limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(data, cause, open_bytes):
    with pytest.raises(InputError, match=cause):
        open_bytes(data)


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_MEMBERS", "members"), ("MAX_UNPACKED_BYTES", "unpacked"), ("MAX_LOADED_BYTES", "memory")]
)
def test_limits_on_the_whole(limit, cause, open_bytes, monkeypatch):
    monkeypatch.setattr(archive, limit, 1)
    with pytest.raises(InputError, match=f"over the limit of .*{cause}"):
        open_bytes(tar_of(HOST))


def test_one_large_file_costs_only_itself(open_bytes, monkeypatch):
    monkeypatch.setattr(archive, "MAX_READ_BYTES", 50)
    capture = open_bytes(tar_of(HOST))
    assert (capture.read("/commands/ibstat").why, capture.read("/proc/uptime").known) == ("too large to load", True)


def test_a_file_past_the_limit_is_never_read_in_part(tmp_path):
    (tmp_path / "proc").mkdir()
    with open(tmp_path / "proc" / "large", "wb") as file:
        file.truncate(MAX_READ_BYTES + 1)
    for source in (open_capture(str(tmp_path)), LiveSource(root=str(tmp_path))):
        assert source.read("/proc/large").why == "too large to load"
        assert source.read("/proc/large", 4).value == bytes(4)


@pytest.mark.parametrize("target", ["{}", "../../outside", "../" * 30 + "{}", "up/../outside", "loop"])
def test_no_link_leads_out(target, open_entries, outside):
    target = target.format(outside)
    links = {"sys/up": "..", "sys/loop": "loop", "sys/folder": target, "sys/file": f"{target}/pci/lspci_-nnvv"}
    capture = open_entries(links | {"commands/ibstat": "../sys/file", "capture.json": b'{"format": 1}'})
    assert not capture.read("/sys/file").known
    assert not capture.read("/sys/folder/pci/lspci_-nnvv").known
    assert not capture.listing("/sys/folder").known
    assert not capture.exists("/sys/folder/pci").known
    assert not capture.command("ibstat").known


def test_no_path_leads_out(open_entries, outside):
    capture = open_entries(HOST)
    assert not capture.read("/../outside/pci/lspci_-nnvv").known
    assert capture.listing("/proc/../..").value == ["commands", "proc"]


def test_a_link_is_no_wrapper_folder(open_entries, outside):
    (outside / "sys").mkdir()
    with pytest.raises(InputError, match="not a capture"):
        open_entries({"wrapper": str(outside)})


def test_a_sos_reports_links_do_not_lead_out(open_entries, outside):
    assert open_entries({"sos_commands": str(outside)}).stored_commands() == []


def test_members_and_hard_links_stay_inside(open_bytes, outside):
    private = outside / "pci" / "lspci_-nnvv"
    capture = open_bytes(tar_of({"../sys/a": b"1", str(private): b"2", "sys/b": (tarfile.LNKTYPE, f"{outside}/pci")}))
    assert (capture.number("/sys/a").value, private.read_text()) == (1, "private")
    assert not capture.exists("/sys/b").known


def test_a_pipe_in_a_folder_is_not_opened(tmp_path):
    (tmp_path / "proc").mkdir()
    os.mkfifo(tmp_path / "proc" / "uptime")
    assert open_capture(str(tmp_path)).read("/proc/uptime").why == "not a regular file"


def test_a_sos_report(open_entries):
    report = {
        "sos_commands/pci/lspci_-nnvv": LSPCI.encode(),
        "sos_commands/networking/ethtool_-S_rail0": b"NIC statistics:\n",
        "sos_commands/networking/ethtool_-i_rail0": b"driver: mlx5_core\n",
        "sos_commands/host/hostname": b"gpu-01\n",
        "sos_commands/kernel/dmesg": "../../sos_strings/kernel/dmesg.tailed",
        "sos_strings/kernel/dmesg.tailed": b"the end",
        "sos_commands/infiniband/ibstat": "../../sos_strings/infiniband/ibstat.tailed",
        "sos_commands/nvidia/nvidia-smi_-q": NVIDIA_TEXT.encode(),
        "proc/self": "77",
        "proc/77/limits": b"Max locked memory 65536 65536 bytes\n",
        "proc/cmdline": b"iommu=pt\n",
    }
    capture = open_entries({f"sosreport-gpu-01/{name}": entry for name, entry in report.items()})
    assert capture.stored_commands() == ["dmesg", "ethtool_-S_rail0", "lspci_-vvv", "nvidia-smi_-q_-x"]
    assert [each.file for each in read_account(capture).unread] == ["infiniband/ibstat", "kernel/dmesg"]
    assert (capture.output("lspci", "-vvv").value, capture.output("dmesg").value) == (LSPCI, "the end")
    assert (capture.manifest.hostname, capture.attribute("/proc/cmdline").value) == ("gpu-01", "iommu=pt")
    assert "sos itself" in capture.read("/proc/self/limits").why
    assert not capture.listing("/proc").known


def test_a_sos_report_with_nvidia_smis_error(open_entries):
    capture = open_entries({"sos_commands/nvidia/nvidia-smi_-q": b"No devices were found\n"})
    assert capture.command("nvidia-smi", "-q", "-x").value == ("No devices were found\n", "", 1)


def test_a_sos_reports_logs_are_not_held_in_memory():
    logs = {"r/var/log/messages": b"1", "r/sos_commands/logs/journalctl": b"1", "r/etc/nccl.conf": b"1"}
    assert list(archive.load_archive(io.BytesIO(tar_of(logs)), "test", sos.is_bulk).files.values()) == [
        None,
        None,
        b"1",
    ]


def test_a_stored_output_may_begin_with_a_byte_order_mark(open_entries):
    assert open_entries({"commands/ibstat": IBSTAT.encode("utf-8-sig")}).output("ibstat").value == IBSTAT
