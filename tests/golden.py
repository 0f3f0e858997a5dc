"""Holds an output against its file in tests/golden_outputs. UPDATE_GOLDEN=1 rewrites the files."""

import os
from pathlib import Path


def assert_golden(name, text):
    path = Path(__file__).parent / "golden_outputs" / name
    if os.environ.get("UPDATE_GOLDEN"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    assert text == path.read_text()
