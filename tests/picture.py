"""The README's picture of the demo's HTML report: `python -m tests.picture FILE` takes it with Chromium."""

import sys
import tempfile
from pathlib import Path

from hostcheck.cli import execute
from tests.demo import faulty_server
from tests.system.test_browser import chromium


def take_picture(path):
    with tempfile.TemporaryDirectory() as folder:
        server, page = Path(folder, "server"), Path(folder, "report.html")
        faulty_server().write(server)
        if execute(["run", "--from", str(server), "--format", "html", "--output", str(page), "--fail-on", "never"]):
            sys.exit("The demo's report could not be made.")
        size = ("--window-size=1100,1560", "--force-device-scale-factor=0.7", "--hide-scrollbars")
        chromium(folder, *size, f"--screenshot={path.resolve()}", page.as_uri())


if __name__ == "__main__":
    take_picture(Path(sys.argv[1]))
