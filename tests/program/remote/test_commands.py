import shlex

import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.remote.commands import PodContainer, command_on
from hostcheck.remote.slurm import current_allocation


def test_arguments_reach_the_far_shell_unchanged():
    argv = command_on("gpu-01", ["job", "a b; c"])
    assert argv[0] == "ssh"
    assert shlex.split(" ".join(argv[argv.index("gpu-01") + 1 :])) == ["hostcheck", "job", "a b; c"]


def test_a_slurm_job_or_a_pod_replaces_ssh():
    step = command_on("gpu-01", ["job", "a b"], slurm_job="4711")
    assert step[:4] == ["srun", "--jobid=4711", "--overlap", "--nodelist=gpu-01"]
    entered = command_on("gpu-01", ["job", "a b"], pod=PodContainer("team", "worker-0", "main"))
    assert entered[:3] == ["kubectl", "exec", "--stdin"]
    assert step[-3:] == entered[-3:] == ["hostcheck", "job", "a b"]


def test_an_option_is_not_taken_for_a_host():
    with pytest.raises(InputError, match="not a host name"):
        command_on("-v", ["job"])


def test_the_allocation_comes_from_slurms_variables(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    monkeypatch.delenv("SLURM_JOB_NODELIST", raising=False)
    assert current_allocation() is None
    monkeypatch.setenv("SLURM_JOB_NODELIST", "gpu-[01-02]")
    assert current_allocation() == ("4711", ["gpu-01", "gpu-02"])
