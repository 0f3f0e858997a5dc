"""Input past a stated limit is refused by name, under a cap on memory and on CPU time."""

import bz2
import gzip
import lzma
import resource
import subprocess
import sys
import tarfile

import pytest

from tests.collectors.inputs.test_opening import header, xz_asking_for_4_gib

MIB = 1 << 20
MOST_MEMORY, MOST_CPU_SECONDS = 400 * MIB, 60


def bomb(start, mebibytes, filling=b"\0", compress=gzip.compress):
    return compress(start) + compress(filling * (MIB // len(filling))) * mebibytes


def sparse_map_without_end():
    block = bytearray(header("lastlog", 0, tarfile.GNUTYPE_SPARSE))
    block[482], block[148:156] = 1, b" " * 8
    block[148:156] = b"%06o\0 " % sum(block)
    return bomb(bytes(block), 2000, b"1" * 512)


def pax(content):
    return header("pax", len(content), tarfile.XHDTYPE) + content + bytes(-len(content) % 512) + header("sys/a", 0)


INPUTS = {
    "gzip bomb": (lambda: bomb(b"y", 4000, b"y"), "32 MiB limit"),
    "xz bomb": (lambda: bomb(b"y", 4000, b"y", lzma.compress), "32 MiB limit"),
    "bzip2 bomb": (lambda: bomb(b"y", 4000, b"y", bz2.compress), "32 MiB limit"),
    "huge member": (lambda: bomb(header("sys/a", 2000 * MIB), 2000), "1 GiB for one member"),
    "many large members": (lambda: bomb(header("sys/a", 1000 * MIB), 1000) * 5, "4 GiB unpacked"),
    "huge pax header": (lambda: bomb(header("pax", 2000 * MIB, tarfile.XHDTYPE), 2000), "extended header"),
    "huge global header": (lambda: bomb(header("pax", 2000 * MIB, tarfile.XGLTYPE), 2000), "extended header"),
    "huge GNU name": (lambda: bomb(header("name", 2000 * MIB, tarfile.GNUTYPE_LONGNAME), 2000), "extended header"),
    "endless pax headers": (lambda: gzip.compress(header("pax", 0, tarfile.XHDTYPE) * 50_000), "extended header"),
    "slow pax headers": (lambda: gzip.compress(pax(b"1" * 14_000) * 2000), "extended header|damaged tar"),
    "endless sparse map": (sparse_map_without_end, "extended header"),
    "huge xz dictionary": (xz_asking_for_4_gib, "over 256 MiB"),
    "huge second xz dictionary": (lambda: lzma.compress(b"text") + xz_asking_for_4_gib(), "over 256 MiB"),
}


def cap_resources():
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))


@pytest.mark.parametrize("name", INPUTS)
def test_input_past_a_limit_is_refused(name, tmp_path):
    make, causes = INPUTS[name]
    (path := tmp_path / "input").write_bytes(make())
    command = [sys.executable, "-m", "hostcheck", "run", "--from", path]
    ran = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap_resources)
    assert ran.returncode == 3, ran.stderr
    assert any(cause in ran.stderr for cause in causes.split("|")), ran.stderr


def test_a_live_run_without_a_config_does_not_load_the_decoder(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "hostcheck", "run"]
    imports = subprocess.run(command, capture_output=True, text=True, env={"HOSTCHECK_STATE_DIR": tmp_path}).stderr
    assert "hostcheck.collectors.sources.live" in imports
    assert "charset_normalizer" not in imports
