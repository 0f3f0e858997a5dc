"""Reads the options with which torchrun finds its peers. Nothing else of a command line is kept."""

from collections.abc import Mapping

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.sources.base import Source

OPTIONS = ("nnodes", "node_rank", "master_addr", "master_port", "rdzv_backend", "rdzv_endpoint")
VARIABLES = tuple(f"PET_{name.upper()}" for name in OPTIONS)  # torchrun takes its defaults from these
_PROGRAMS = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_SWITCHES = ("standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank")
_MAX_BYTES, _MAX_VALUE = 16 << 10, 256
_LEADING_WORDS = 6  # the interpreter and its own options come before the program


def read_options(source: Source, pid: int) -> Fact[Mapping[str, str] | None]:
    """Return the options of a process that runs torchrun, or None if it runs something else."""
    return source.text(f"/proc/{pid}/cmdline", _keep, _MAX_BYTES).map(_parse)


def _keep(command_line: str) -> str:
    options = _parse(command_line)
    if options is None:
        return ""
    return "torchrun\0" + "".join(f"--{name}={value}\0" for name, value in options.items())


def _parse(command_line: str) -> dict[str, str] | None:
    words = command_line.split("\0")
    names = [word.rpartition("/")[2] for word in words[:_LEADING_WORDS]]
    start = next((place for place, name in enumerate(names) if name in _PROGRAMS), None)
    if start is None:
        return None
    options, rest = {}, iter(words[start + 1 :])
    for word in rest:
        if not word.startswith("-"):  # The script's own arguments follow.
            break
        name, equals, value = word.lstrip("-").partition("=")
        name = name.replace("-", "_")
        if not equals and name not in _SWITCHES:
            value = next(rest, "")
        if name in (*OPTIONS, "standalone"):
            options[name] = value[:_MAX_VALUE]
    return options
