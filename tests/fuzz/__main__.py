"""`python -m tests.fuzz TARGET SECONDS` runs atheris. An input that fails is left in the current folder."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["hostcheck.collectors", *(f"hostcheck.rules.views.{name}" for name in ("dumps", "logs", "nccl"))]
):
    from tests.fuzz.targets import SEEDS

name, seconds = sys.argv[1:]
target = {each.__name__: each for each in SEEDS}[name]
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS[target]):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([name, corpus, f"-max_total_time={seconds}", "-max_len=8192", "-timeout=20"], target)
    atheris.Fuzz()
