"""How `probe` chooses its hosts, and what it says when it cannot start on them."""

import os
import sys

import pytest

ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "gpu-[1-2]"}


def launchers(hostcheck, monkeypatch, variables, *arguments):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return [line.split()[0] for line in hostcheck("probe", "--dry-run", *arguments).out.splitlines()]


@pytest.mark.parametrize(
    ("variables", "arguments", "expected"),
    [
        ({}, ["--hosts", "gpu-[1-2]"], ["ssh", "ssh"]),
        ({}, ["--nccl"], [sys.executable]),
        (ALLOCATION, [], ["srun", "srun"]),
        (ALLOCATION, ["--nccl"], ["srun", "srun"]),
        (ALLOCATION, ["--hosts", "gpu-[2-3]"], ["srun", "ssh"]),
        (ALLOCATION | {"SLURM_STEP_NUM_TASKS": "2"}, ["--nccl"], [sys.executable]),
    ],
)
def test_each_host_is_reached_by_what_the_site_has(hostcheck, monkeypatch, variables, arguments, expected):
    assert launchers(hostcheck, monkeypatch, variables, *arguments) == expected


@pytest.mark.parametrize(
    ("variables", "arguments"),
    [({}, ["--loopback"]), ({"SLURM_STEP_NUM_TASKS": "2"}, []), ({"SLURM_JOB_NODELIST": "gpu-1"}, [])],
)
def test_a_host_can_still_test_only_itself_in_an_allocation(hostcheck, monkeypatch, variables, arguments):
    assert "srun" not in launchers(hostcheck, monkeypatch, ALLOCATION | variables, *arguments)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--hosts", "gpu-1"], "at least two hosts"),
        (["--incast"], "at least two hosts"),
        (["--hosts", "a,-oProxyCommand=x"], "not a host"),
        (["--hosts", "a,b", "--peer", "b"], "cannot be used with"),
        (["--nccl-log", "x"], "needs --nccl"),
        (["--format", "html"], "needs --hosts"),
        (["--hosts", "a,b"], "could not start on a, b. On a: Permission denied (publickey)"),
    ],
)
def test_what_prevents_a_probe_is_named(hostcheck, monkeypatch, tmp_path, arguments, words):
    (tmp_path / "ssh").write_text("#!/bin/sh\necho 'Permission denied (publickey)' >&2; exit 255\n")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    ran = hostcheck("probe", *arguments)
    assert ran.status == 3 and words in ran.err
