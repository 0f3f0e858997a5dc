"""Runs hostcheck, or facts.py, in a fork that has its imports done: emulated, they are most of a run's time."""

import importlib
import os
import runpy
import shlex
import sys
import traceback
from pathlib import Path

from hostcheck.cli import execute
from hostcheck.rules.catalogue import all_rules

for name in ("commands.run", "commands.nccl", "outputs.report.json", "collectors.sources.live"):
    importlib.import_module(f"hostcheck.{name}")
for name in ("charset_normalizer", "psutil", "pyudev", "tomllib"):
    importlib.import_module(name)
all_rules()


def run(arguments):
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"/run/warm/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    try:
        if arguments[0] == "hostcheck":
            return execute(arguments[1:])
        sys.argv = arguments[1:]
        runpy.run_path(sys.argv[0])
        return 0
    except BaseException:
        traceback.print_exc()
        return 70
    finally:
        sys.stdout.flush()


while True:
    arguments = shlex.split(Path("/run/warm/request").read_text())
    if not os.fork():
        os._exit(run(arguments))
    Path("/run/warm/status").write_text(f"{os.waitstatus_to_exitcode(os.wait()[1])}\n")
