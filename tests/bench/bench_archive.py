"""`hostcheck run` on a capture in a gzip archive, against the same capture as a folder."""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.bench.bench_run import run, server
from tests.bench.ratios import Rounds, Row, compile_source

ARCHIVE = Row("run on an archive against run on its folder", 1.5, 1.8)


def main():
    compile_source()
    with tempfile.TemporaryDirectory() as scratch:
        folder = server().write(Path(scratch, "capture"))
        archive = shutil.make_archive(str(folder), "gztar", folder)
        rounds = Rounds({"archive": run(archive), "folder": run(folder)}, 31)
    return 0 if rounds.holds(ARCHIVE, "archive", "folder") else 1


if __name__ == "__main__":
    sys.exit(main())
