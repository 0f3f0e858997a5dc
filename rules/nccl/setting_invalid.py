import re
from collections.abc import Iterator

from hostcheck.collectors.job.nccl_settings import Setting, parse_integer
from hostcheck.collectors.job.process import is_kept_variable
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.views.nccl.gpudirect import LEVEL_SETTING, level_of
from hostcheck.rules.views.nccl.setups import NcclSetup

_INTEGER_ENDINGS = ("_DISABLE", "_ENABLE", "_TC", "_SL", "_INDEX", "_TIMEOUT", "_CNT", "_NUM", "_NCHANNELS", "_READ")
_INTEGERS = ("NCCL_CROSS_NIC", "NCCL_IB_MERGE_NICS", "NCCL_IB_QPS_PER_CONNECTION", "NCCL_BUFFSIZE", "NCCL_NET_GDR_C2C")
_LISTS = ("NCCL_IB_HCA", "NCCL_SOCKET_IFNAME")
_FAMILIES = ("NCCL_IB_ADDR_FAMILY", "NCCL_SOCKET_FAMILY")
# Networks whose plugins are on the jobs' library path alone: Google's, and that of EFA and Slingshot.
_BROUGHT_BY_JOBS = ("gib", "fastrak", "gpudirecttcpx", "aws libfabric", "libfabric", "ofi")
# No real setting is one letter away from any of these.
_OFTEN_MISSPELT = (*_LISTS, LEVEL_SETTING, "NCCL_IB_DISABLE", "NCCL_IB_GID_INDEX")
_EXACT_TEXTS = (*_LISTS, *_FAMILIES, LEVEL_SETTING, "NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_TOPO_FILE", "FI_PROVIDER")


@rule("nccl-setting-invalid", scope="config", commands=("run", "nccl"))
def misread(setup: NcclSetup) -> Iterator[Finding | Unchecked]:
    """NCCL silently misreads or ignores a setting.

    NCCL reads `true` and `"1"` as 0, and ignores a misspelt name or the GPUDirect level `NODE`. In `nccl.conf`,
    `export`, indentation or spaces around `=` leave a variable unset; quotes and comments become part of the value; and
    the first definition wins. RCCL ignores that file. Absurd numbers are flagged too: `NCCL_IB_TIMEOUT=2` is 16
    microseconds.
    """
    settings = setup.settings
    problems = [(setting, _problem(setting, setup)) for setting in settings.values.values()]
    for later in settings.overridden:
        first = settings.values[later.name]
        if later.file and later.file == first.file and later.value != first.value:
            problems.append((later, f"{later.name} is defined twice, and the first value, {first.value!r}, wins"))
    for setting, problem in problems:
        if problem:
            fix = f"Write it as NAME=value, with nothing else on the line, in {setting.origin}."
            if not setting.file:
                fix = "Correct it where the job's environment is set."
            finding = warning(
                setup,
                problem,
                evidence=[setting],
                fix=fix,
                kind="twice" if setting in settings.overridden else "",
                topics=[setting.name],
            )
            yield setup.graded(finding)
    if ignored := [setting for setting in settings.unread if setting.name not in settings.values]:
        fix = f"If they are meant for RCCL, move them to {settings.system_file}."
        yield setup.graded(
            info(setup, "RCCL ignores the settings in nccl.conf", evidence=ignored, fix=fix, kind="unread-file")
        )


def _problem(setting: Setting, setup: NcclSetup) -> str | None:
    name, value = setting.name, setting.value
    meant = next(filter(is_kept_variable, re.findall(r"\w+", name.upper(), re.ASCII)), None)
    if meant and meant != name:
        is_set_anyway = setup.settings.text(meant) == value.strip().strip("\"'")
        return None if is_set_anyway else f"a line of nccl.conf sets a variable named {name!r}, and not {meant}"
    for right in _OFTEN_MISSPELT:
        if _is_one_letter_off(name, right) and right not in setup.settings.values:
            return f"{name} is not a known setting, and is ignored: the name is {right}"
    if name.startswith("NCCL_") and (name.endswith(_INTEGER_ENDINGS) or name in _INTEGERS):
        return _integer_problem(name, value)
    if name in _EXACT_TEXTS and re.search(r"""^\s|\s$|["']|\s#""", value):
        return f"{name} is read as {value!r}, with its quotes, spaces or comment"
    return _text_problem(name, value, setup)


def _is_one_letter_off(name: str, right: str) -> bool:
    def shortened(word: str) -> set[str]:
        return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}

    return name != right and abs(len(name) - len(right)) <= 1 and not shortened(name).isdisjoint(shortened(right))


def _integer_problem(name: str, value: str) -> str | None:
    read, bare = parse_integer(value, 0), value.partition("#")[0].strip().strip("\"'").lower()
    words = {"": 0, "false": 0, "no": 0, "off": 0}
    is_decimal = re.fullmatch(r"[+-]?[0-9]{1,18}", bare)
    meant = int(bare) if is_decimal else read if re.fullmatch(r"0x[0-9a-f]+", bare) and read else words.get(bare)
    return f"{name}={value} is read as {read}" if meant != read else None


def _text_problem(name: str, value: str, setup: NcclSetup) -> str | None:
    environment = setup.environment
    if name in _LISTS and re.search(r"^=\^|,[\s^=]|[*?;]|\S\s+\S", value):
        return (
            f"{name} takes a comma-separated list, after at most one ^ and one =. Any other character becomes part "
            "of a name"
        )
    if name == LEVEL_SETTING and value and level_of(value) is None:
        return f"{name}={value} is ignored: the levels are LOC, PIX, PXB, PHB and SYS"
    if name in _FAMILIES and value not in ("", "AF_INET", "AF_INET6"):
        return f"{name}={value} is ignored: it must be AF_INET or AF_INET6"
    if name == "NCCL_IB_ADDR_RANGE" and value and not re.fullmatch(r"[0-9A-Fa-f.:]+/\d+", value):
        return f"{name}={value} is ignored, or crashes NCCL 2.21 and 2.22: it must be ADDRESS/LENGTH"
    if name == "NCCL_NET" and value.lower() not in ("ib", "socket") and environment.plugin.absent:
        if not setup.is_job and value.lower().startswith(_BROUGHT_BY_JOBS):
            return None
        return f"{name}={value} names no installed network, so {environment.name} will fail to start"
    if name == "NCCL_TOPO_FILE" and value and environment.topology_file.absent:
        return f"{name} names a file that does not exist, and is ignored"
    return None
