import contextlib
import os
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.sources.base import Budget, User
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.elf import MAX_SECTION_BYTES, Constant, read_constant
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.collectors.sources.recorder import Recorder
from tests.software_hosts import library

RELEASE = Constant(rb"version \d+\.\d+")
LIBRARY = library(b"secret\0version 2.27\0", b"version 1.1\0")


def constant_of(data, constant=RELEASE):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        return read_constant(os.dup(file.fileno()), constant)


def test_only_the_named_section_is_searched():
    assert constant_of(LIBRARY) == "version 2.27"
    assert constant_of(LIBRARY, RELEASE._replace(section=b".dynstr")) == "version 1.1"
    assert constant_of(LIBRARY, RELEASE._replace(section=b".none")) == ""


@pytest.mark.parametrize("before", [(1 << 20) - 11, (1 << 20) + 245])
def test_a_text_is_found_whole_where_a_read_ends(before):
    assert constant_of(library(bytes(before) + b"version 2.27")) == "version 2.27"


def test_a_section_that_claims_too_much_is_not_read():
    size = (MAX_SECTION_BYTES + 1).to_bytes(8, "little")
    with pytest.raises(OSError, match="larger"):
        constant_of(LIBRARY[:-96] + size + LIBRARY[-88:])


@given(st.integers(0, len(LIBRARY)), st.binary(min_size=1, max_size=8), st.booleans())
def test_a_damaged_library_raises_nothing_but_oserror(place, noise, is_cut):
    with contextlib.suppress(OSError):
        assert isinstance(constant_of(LIBRARY[:place] + noise + LIBRARY[place + len(noise) :] * (not is_cut)), str)


def test_a_snapshot_holds_only_the_text(tmp_path):
    (tmp_path / "lib.so").write_bytes(LIBRARY)
    recorder = Recorder(LiveSource(root=str(tmp_path)))
    assert recorder.constant("/lib.so", RELEASE).value == "version 2.27"
    assert recorder.tree().files == {"/lib.so": b"version 2.27"}
    assert Capture(recorder.tree(), "test").constant("/lib.so", RELEASE).value == "version 2.27"


def test_a_jobs_library_is_read_only_as_the_job_could(tmp_path):
    tmp_path.chmod(0o755)
    for name, mode in (("open.so", 0o644), ("closed.so", 0o600)):
        (tmp_path / name).write_bytes(LIBRARY)
        (tmp_path / name).chmod(mode)
    (tmp_path / "link.so").symlink_to("closed.so")
    os.mkfifo(tmp_path / "pipe.so")
    job = LiveSource().budgeted(Budget("test", 1), "user").as_user(str(tmp_path), User(os.getuid() + 1))
    found = [job.constant(f"{tmp_path}/{name}.so", RELEASE).or_none() for name in ("open", "closed", "link", "pipe")]
    assert found == ["version 2.27", None, None, None]
