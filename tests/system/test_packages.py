"""The deb and the rpm, each in a Debian root of its own, where systemd does not run. Needs root."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.artifacts import built, package, run
from tests.places import CHECKOUT

TIMER_LINK = "etc/systemd/system/timers.target.wants/hostcheck.timer"
ONLY_IN_THE_OLDER = "opt/hostcheck/older.py"


class Root:
    def __init__(self, folder):
        self.folder = folder

    def run(self, command, *, is_chrooted=True):
        """With /proc, which the bundle's loader needs. rpm enters the root by itself."""
        enter = f"--root={self.folder}" if is_chrooted else "--wd=/"
        script = f"mount -t proc proc {self.folder}/proc; exec unshare {enter} bash -ec {shlex.quote(command)}"
        return run(
            "unshare", "--mount", "--net", "--pid", "--fork", "sh", "-ec", script, env={"PATH": "/usr/sbin:/usr/bin"}
        )

    def install(self, file):
        if file.suffix == ".deb":
            run("cp", file, self.folder / "tmp/package.deb")
            self.run("dpkg --refuse-downgrade --install /tmp/package.deb")
        else:  # rpm's database knows nothing of Debian's libc and shell.
            self.run(f"rpm --root {self.folder} --upgrade --nodeps {file}", is_chrooted=False)

    def manage(self, suffix, dpkg, rpm):
        if suffix == ".deb":
            return self.run(f"dpkg {dpkg} hostcheck")
        return self.run(f"rpm --root {self.folder} --nodeps {rpm} hostcheck", is_chrooted=False)

    def has(self, path):
        return os.path.lexists(self.folder / path)

    def traces(self):
        found = run("find", "-ipath", "*hostcheck*", "-printf", "%P\n", cwd=self.folder)
        return sorted(path for path in found.splitlines() if not path.startswith("var/lib/dpkg"))


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    """An earlier build, cut down to what its scripts need."""
    folder, (bundle,) = tmp_path_factory.mktemp("older"), built("bundle")
    run("tar", "-xf", bundle, "--wildcards", "*/units/*", "*/completion.bash", cwd=folder)
    (top,) = folder.iterdir()
    (top / Path(ONLY_IN_THE_OLDER).name).touch()
    run("tar", "-czf", bundle.name, top.name, cwd=folder)
    files = run(CHECKOUT / "packaging/packages", folder / bundle.name, env=os.environ | {"SOURCE_DATE_EPOCH": "86400"})
    return {Path(file).suffix: Path(file) for file in files.splitlines()}


@pytest.fixture
def root(tmp_path):
    run("cp", "--archive", run(CHECKOUT / "packaging/debian-root").strip(), tmp_path / "root")
    yield Root(tmp_path / "root")
    run("rm", "-rf", "--one-file-system", tmp_path / "root")


@pytest.mark.parametrize("suffix", [".deb", ".rpm"])
def test_it_installs_upgrades_and_removes_cleanly(root, older, suffix):
    root.install(older[suffix])
    assert root.has(TIMER_LINK) and root.has(ONLY_IN_THE_OLDER)
    root.run(f"""mkdir /etc/hostcheck /var/lib/hostcheck; echo 'expect.gpus = 8' >/etc/hostcheck/config.toml
        cat >/var/lib/hostcheck/note <<<kept; rm /{TIMER_LINK}""")

    root.install(package(suffix))
    assert not root.has(TIMER_LINK), "the upgrade turned on a timer that was off"
    assert not root.has(ONLY_IN_THE_OLDER)
    assert "device-missing" in root.run("hostcheck run --fail-on never")  # by the config
    assert root.run("cat /var/lib/hostcheck/note") == "kept\n"
    assert root.manage(suffix, "--verify", "--verify") == ""
    hook = "/opt/hostcheck/deploy/slurm/hostcheck-verdict"
    assert "no result yet" in root.run(f"{hook} || [ $? = 2 ]")
    assert "ExecStart=/usr/bin/hostcheck systemd check" in root.run("cat /usr/lib/systemd/system/hostcheck.service")

    root.manage(suffix, "--remove", "--erase")
    assert {path.rpartition("hostcheck")[0] for path in root.traces()} == {"etc/", "var/lib/"}
    root.install(older[suffix])
    assert root.has(TIMER_LINK)
    root.manage(suffix, "--purge", "--erase")
    assert not root.has(TIMER_LINK)
    assert bool(root.traces()) == (suffix == ".rpm")  # which has no purge


def test_the_rpm_asserts_no_licence_and_provides_only_itself():
    query = ["rpm", "--query", "--package", package(".rpm")]
    assert run(*query, "--queryformat", "%{LICENSE}") == "NOASSERTION"
    assert all(line.startswith("hostcheck") for line in run(*query, "--provides").splitlines())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sn", "snapshot"),
        ("systemd unin", "uninstall"),
        ("systemd install --no-t", "--no-timer"),
        ("nccl --po", "--pod"),
        ("run --format na", "nagios"),
        ("explain roce-gid", "roce-gid-invalid"),
        ("run --from sn", ""),  # left to bash, which offers files
    ],
)
def test_bash_completes(completion, line, expected):
    script = f'COMP_WORDS=(hostcheck {line}) COMP_CWORD={len(line.split())}; _hostcheck; echo "${{COMPREPLY[*]}}"'
    assert subprocess.check_output(["bash", "-c", completion + script], text=True) == f"{expected}\n"


@pytest.fixture(scope="module")
def completion():
    return run("tar", "--extract", "--to-stdout", "--wildcards", "--file", *built("bundle"), "*/completion.bash")
