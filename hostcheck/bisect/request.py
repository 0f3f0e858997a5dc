"""What the user asked bisect to run, and how a change becomes a command line and an environment."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.bisect.options import JobChange
from hostcheck.collectors.errors import InputError

# These only control the log, or describe a container image.
_WITHOUT_EFFECT = re.compile(r"NCCL_(DEBUG\w*|VERSION|HOME|ROOT|\w*_DIR)")
_LIBRARY_NAMES = ("libnccl.so.2", "librccl.so.1")


class SearchRequest(NamedTuple):
    """The job and the limits of a search. It is saved, so that the search can be resumed."""

    command: list[str]  # empty for `hostcheck probe --nccl`
    directory: str
    hosts: list[str]
    variables: dict[str, str]  # the user's own settings of NCCL
    libraries: list[str]
    timeout: float
    metric: str | None  # a regular expression, or "" for the bandwidth of nccl-tests


def own_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that change how NCCL or RCCL behaves."""
    found = {}
    for name, value in environment.items():
        if name.startswith(("NCCL_", "RCCL_")) and not _WITHOUT_EFFECT.fullmatch(name):
            found[name] = value
    return found


def find_library(path: str) -> str:
    """Return the library that `--library` names, as a file or by its folder."""
    candidates = [path]
    for folder in ("", "lib", "build/lib"):
        candidates += [os.path.join(path, folder, name) for name in _LIBRARY_NAMES]
    found = next(filter(os.path.isfile, candidates), None)
    if found is None:
        raise InputError(f"--library {path} is neither a file nor a folder with {' or '.join(_LIBRARY_NAMES)}")
    if re.search(r"[\s:]", found := os.path.abspath(found)):
        raise InputError(f"--library {found}: LD_PRELOAD cannot hold a path with a space or a colon")
    return found


def settings_for(change: JobChange, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that bisect sets for a run."""
    settings = {"NCCL_DEBUG": "INFO", **change.set}
    if change.library:
        # PyTorch's wheels name the folder of their own NCCL, so only a preloaded library takes its place.
        for name, value in {"LD_PRELOAD": change.library, "LD_LIBRARY_PATH": os.path.dirname(change.library)}.items():
            settings[name] = f"{value}:{environment[name]}" if environment.get(name) else value
    return settings


def environment_for(request: SearchRequest, change: JobChange, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment of a run. NCCL always logs to the run's output."""
    removed = {*own_variables(environment), "NCCL_DEBUG_FILE", "NCCL_DEBUG_SUBSYS"}
    result = {name: value for name, value in environment.items() if name not in removed}
    result |= {name: value for name, value in request.variables.items() if name not in change.unset}
    return result | settings_for(change, environment)


def fill_in(command: list[str], request: SearchRequest, change: JobChange, environment: Mapping[str, str]) -> list[str]:
    """Replace {hosts}, {count} and {env} in a command."""
    hosts = [host for host in request.hosts if host not in change.without_hosts]
    env_words = ["env", *(f"--unset={name}" for name in change.unset)]
    passed_on = {name: value for name, value in request.variables.items() if name not in change.unset}
    env_words += [f"{name}={value}" for name, value in (passed_on | settings_for(change, environment)).items()]
    words = []
    for word in command:
        if hosts:
            word = word.replace("{hosts}", ",".join(hosts)).replace("{count}", str(len(hosts)))
        words += env_words if word == "{env}" else [word.replace("{env}", shlex.join(env_words))]
    return words
