"""Each way to install gives a program that runs outside the checkout, and units that systemd accepts."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.builder import gpu_server
from tests.places import CHECKOUT

UNITS = ["hostcheck-serve.service", "hostcheck.service", "hostcheck.timer"]


def run(*argv, cwd="/"):
    ran = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


def copy_checkout(copy):
    """Copy the working tree, so that no earlier build can supply a file."""
    for name in ("hostcheck", "collectors", "rules", "systemd"):
        shutil.copytree(CHECKOUT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def test_a_checkout_without_links_does_not_build(tmp_path):
    link = copy_checkout(tmp_path) / "hostcheck/rules"
    link.unlink()
    link.write_text("../rules")  # as git writes it with core.symlinks=false
    built = subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode != 0
    assert "has lost its symbolic links (hostcheck/rules)" in built.stdout + built.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    copy = copy_checkout(tmp_path_factory.mktemp("checkout"))
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit --message test"):
        run("git", *words.split(), cwd=copy)
    run(sys.executable, "-m", "build", "--sdist", "--wheel", cwd=copy)
    return {"wheel": next(copy.glob("dist/*.whl")), "sdist": next(copy.glob("dist/*.gz")), "git": f"git+file://{copy}"}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installation_runs_and_brings_its_units(sources, kind, tmp_path):
    venv, root = tmp_path / "my venv", tmp_path / "root"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", sources[kind])
    capture = gpu_server(2).write(tmp_path / "capture")
    assert "gpu-01: OK" in run(venv / "bin/hostcheck", "run", "--from", capture)
    (tmp_path / "job.log").write_text("n1:4100:4160 [0] NCCL INFO NCCL version 2.19.3+cuda12.3\n")
    report = run(venv / "bin/hostcheck", "nccl", "--log", tmp_path / "job.log", "--format", "json")
    assert "nccl-before-blackwell" in report  # from the package's list of releases
    run(venv / "bin/hostcheck", "systemd", "install", "--root", root, "--textfile-dir", tmp_path)
    units = [root / "etc/systemd/system" / name for name in UNITS]
    assert run("systemd-analyze", "verify", *units) == ""
    command = shlex.split(re.search("^ExecStart=(.*)", units[1].read_text(), re.MULTILINE)[1])
    assert command[0].startswith(str(venv))
    run(*command, "--from", capture)
    assert "\nhostcheck_status 0" in (tmp_path / "hostcheck.prom").read_text()


@pytest.mark.parametrize("name", UNITS[:2])
def test_exposure_is_at_most_five_and_a_half(name):
    said = run("systemd-analyze", "security", "--offline=true", CHECKOUT / "systemd" / name)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", said)[1]) <= 5.5


def test_install_enables_what_is_chosen_and_uninstall_leaves_only_the_state(hostcheck, tmp_path):
    def enabled(*options):
        assert hostcheck("systemd", "install", "--root", tmp_path, *options).status == 0
        return sorted(path.name for path in tmp_path.glob("etc/systemd/system/*.wants/*"))

    textfile, state = tmp_path / "var/lib/prometheus/node-exporter/hostcheck.prom", tmp_path / "var/lib/hostcheck"
    for folder in (textfile.parent, state):
        folder.mkdir(parents=True)
    assert enabled() == ["hostcheck.timer"]
    textfile.touch()
    assert enabled("--serve", "--no-timer") == ["hostcheck-serve.service"]
    assert not textfile.exists()
    assert enabled("--serve") == ["hostcheck-serve.service", "hostcheck.timer"]
    for path in (textfile, state / "verdict", state / "state.json"):
        path.touch()
    assert hostcheck("systemd", "uninstall", "--root", tmp_path).status == 0
    assert [path.name for path in tmp_path.rglob("*") if not path.is_dir()] == ["state.json"]
    assert hostcheck("systemd", "uninstall", "--root", tmp_path).out == "No unit of hostcheck is installed.\n"


@pytest.mark.parametrize("options", [["--no-timer"], ["--listen", "[::]:9817"], ["--serve", "--listen", "9x"]])
def test_bad_options_install_nothing(hostcheck, tmp_path, options):
    assert hostcheck("systemd", "install", "--root", tmp_path, *options).status == 3
    assert not list(tmp_path.iterdir())
