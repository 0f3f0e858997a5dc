"""`hostcheck nccl --log` names the planted rank from the dumps of the real PyTorch and the real py-spy."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

RECORDERS, STACKS = ("pickle", "json"), ("stacks", "stacks-json")
CASES = [
    ("healthy", RECORDERS, []),
    ("late", RECORDERS, [("job-straggler", ["rank:1"])]),
    ("blocked", RECORDERS + STACKS, [("nccl-job-hung", ["rank:2"])]),
    ("other_call", RECORDERS + STACKS, [("nccl-job-hung", ["rank:3"])]),
    ("chain", RECORDERS + STACKS, [("nccl-job-hung", ["rank:3"])]),
    ("crossed", RECORDERS, [("nccl-job-hung", ["rank:0"])]),
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    if not (python := os.environ.get("TORCH_PYTHON")):
        pytest.skip("TORCH_PYTHON must name a Python that has PyTorch and py-spy")
    folder = tmp_path_factory.mktemp("dumps")
    subprocess.run([python, Path(__file__).with_name("recorded_job.py"), folder], check=True, timeout=400)
    return folder


@pytest.mark.parametrize(("fault", "forms", "expected"), CASES, ids=[case[0] for case in CASES])
def test_each_form_names_the_rank_alone_and_with_the_others(recorded, fault, forms, expected):
    for folder in (*(recorded / fault / form for form in forms), recorded / fault):
        command = [sys.executable, "-m", "hostcheck", "nccl", "--format", "json", "--log", folder]
        findings = json.loads(subprocess.run(command, capture_output=True).stdout)["findings"]
        assert [(each["rule"], each["subjects"]) for each in findings if each["severity"] != "info"] == expected, folder
