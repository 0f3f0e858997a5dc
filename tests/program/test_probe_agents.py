"""The pipes to the probe's agents, with shell scripts in place of ssh."""

import psutil
import pytest

from hostcheck.probe.agents import Agents
from hostcheck.probe.measure import Deadline
from hostcheck.probe.protocol import MARK

ECHO = f'while read -r line; do [ -z "$line" ] || echo "{MARK}$line"; done'


def ask(scripts, seconds=30):
    commands = {host: ["sh", "-c", script] for host, script in scripts.items()}
    with Agents(commands, Deadline(60)) as agents:
        return agents.ask({host: {"to": host} for host in scripts}, seconds), agents.lost


def test_login_banners_are_skipped():
    assert ask({"a": f"seq 50000; printf 'no newline \\377'; {ECHO}"}) == ({"a": {"to": "a"}}, {})


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("echo 'ssh: no route to host' >&2; exit 255", "ssh: no route to host"),
        ("exit 0", "its agent ended without a word"),
        (f"echo '{MARK}[1'; sleep 600", "its answer is damaged"),
        (f"""echo '{MARK}{{"error": "it has no GPU"}}'""", "it has no GPU"),
    ],
)
def test_a_host_that_fails_is_named_with_the_reason_and_the_others_answer(script, why):
    assert ask({"a": ECHO, "b": script}) == ({"a": {"to": "a"}}, {"b": why})


def test_a_silent_host_is_given_up_and_its_launcher_is_killed(tmp_path):
    answers, lost = ask({"a": f"echo $$ >{tmp_path}/pid; exec sleep 600"}, seconds=1)
    assert (answers, lost) == ({}, {"a": "it did not answer in 1 s"})
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_launcher_that_is_not_installed_is_named():
    with Agents({"a": ["no-such-ssh"]}, Deadline(60)) as agents:
        assert agents.ask({"a": {}}, 1) == {}
    assert agents.lost == {"a": "cannot run no-such-ssh: No such file or directory"}
