"""The host names and host lists in a job's variables, for `--mask`."""

import re
from collections.abc import Iterable, Iterator

_SETTING = re.compile(r"(?:^|[\0\n])[^=\0\n]*?(\w+) *=([^\0\n]*)")
_NAMES_HOSTS = re.compile(r"HOST|NODE_?(?:LIST|NAME)|NODES$|ADDR(?:ESS)?S?$|SERVER|PEERS?$|ENDPOINT|UR[LI]$|COMM_ID")
_NAMES_DEVICES = ("NCCL_IB_HCA", "NCCL_SOCKET_IFNAME")
_NAME_OR_LIST = re.compile(r"\w[\w.-]*(?:\[[0-9,-]+\][\w.-]*)*")
_NO_NAME = re.compile(r"\w+://|\[[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*\]|[0-9A-Fa-f]*(?::[0-9A-Fa-f]*){2,}(?![\w-])|(?<=\w)/.*")
# Open MPI names a job after its launcher, that launcher's host, and its pid.
_PMIX_HOST = re.compile(r"[\w.]+-(.+)-[0-9]+@")


def hosts_in_variables(texts: Iterable[str], known: Iterable[str]) -> set[str]:
    """Return the hosts that variables name.

    In a variable that is not meant for hosts, only host lists count, and names that differ from a known host's by a
    number.
    """
    settings = {setting for text in texts for setting in _SETTING.findall(text) if setting[0] not in _NAMES_DEVICES}
    found = {host for name, value in settings for host in _named_by(name, value)}
    stems = {_stem(host) for host in (*found, *known)}
    for _, value in settings:
        found.update(word for word in _NAME_OR_LIST.findall(value) if "[" in word or _stem(word) in stems)
    return found


def _named_by(name: str, value: str) -> Iterator[str]:
    if name == "PMIX_NAMESPACE" and (match := _PMIX_HOST.match(value)):
        yield match[1]
    elif _NAMES_HOSTS.search(name):
        yield from _NAME_OR_LIST.findall(_NO_NAME.sub(" ", value))


def _stem(host: str) -> str:
    return re.sub(r"\[[0-9,-]+\]|[0-9]+", "#", host.partition(".")[0].lower())
