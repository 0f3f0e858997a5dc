"""`hostcheck run` on a capture in a gzip archive, against the same capture as a folder."""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.bench.bench_run import compile_source, in_turns, run, server
from tests.bench.ratios import Row

ARCHIVE = Row("run on an archive against run on its folder", 1.5, 2)


def main():
    compile_source()
    with tempfile.TemporaryDirectory() as scratch:
        folder = server().write(Path(scratch, "capture"))
        archive = shutil.make_archive(str(folder), "gztar", folder)
        rounds = in_turns({"archive": run(archive), "folder": run(folder)})
    figures = ", ".join(f"{name} {median(times[name] for times in rounds) * 1000:.0f} ms" for name in rounds[0])
    return 0 if ARCHIVE.holds(median(times["archive"] / times["folder"] for times in rounds), figures) else 1


if __name__ == "__main__":
    sys.exit(main())
