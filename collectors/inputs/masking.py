"""Replaces what identifies a host in a text. The same key gives the same replacements.

Text that people choose, such as a path or a variable's value, keeps only the words that are known to be harmless.
Text that the kernel or a vendor's tool writes keeps its words, and loses its addresses, ids and known names.
"""

import hashlib
import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping

from hostcheck.collectors.inputs.public_words import searched_words

_HEX = "[0-9a-fA-F]"
_IPV4 = r"(?<![0-9A-Za-z.])(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?!\.?[0-9])"
_UUID = rf"{_HEX}{{8}}(?:[-_]{_HEX}{{4}}){{3}}[-_]{_HEX}{{12}}"  # systemd writes a pod's with underscores
_LABELS = r"guid|uuid|serial(?:[ _]?number)?|unique id|asset_?tag|host_hash|\bpdi"
# At one place in a text the first that matches counts.
_PATTERNS = {
    "version": r"(?:(?i:version|fw_ver|firmware|video bios)[\"':>= \t]{1,8}|/config-)[0-9.]+",  # may look like IPv4
    "uuid": rf"(?:(?<=pod)|(?<![0-9A-Za-z]))(?:{_UUID}|{_HEX}{{32,}})(?![0-9A-Za-z])",
    "named_by_id": r"(?<![A-Za-z])(?:GPU-|MIG-|enx|wlx|rocex|ibx|iwx)[0-9a-f]+(?:-[0-9a-f]+)*(?![0-9A-Za-z])",
    "mac": rf"(?<![0-9A-Za-z]){_HEX}{{2}}(?:[:-]{_HEX}{{2}}){{5,}}(?![0-9A-Za-z])",
    "colons": rf"(?<![\w.])(?:{_HEX}{{1,4}}|:(?=:))(?::{_HEX}{{0,4}}){{1,8}}(?:\.[0-9]{{1,3}}){{0,3}}(?!\w)",
    "ipv4": _IPV4,
    "labelled": rf"(?P<label>(?i:{_LABELS})(?:\" value=\"|>|\"?[:=][ \t]*\"?))(?P<value>[^\s<\"),\0][^\n<\"),\0]*)",
    "kfd_id": r"(?:(?<=\bunique_id )|(?<=\bhive_id ))[0-9]{1,20}\b",
}
# These are replaced whole, even where their words are harmless.
_PRIVATE = {
    "login": r"(?:(?<=://)|(?<=[a-z]:/))[^/@\s\0]+(?=@)|(?<![\w.+-])[\w.+-]+@[A-Za-z][\w-]*\.(?!service|slice|scope)[\w.-]+",
    "query": r"(?<=[\w/]\?)[\w%][^\s\0\"]*",
}
_WORD = rf"pod(?={_UUID})|(?:[^\W_]|[^\0-\x7f])+"
_PATH = r"(?<![\w/<.:\]-])/(?!sys/|dev/)[^\s\0\"'<>]+|(?<=cgroup:)/\S+"
_JOB_OR_NUMBER = r"0x[0-9a-f]{1,8}|s[0-9A-Z]{13}"  # Slurm names a job's cgroup by its SLUID
_POD = r"(?<=\bpod:)[a-z0-9-]+/[a-z0-9.-]+|(?<=/var/log/pods/)[a-z0-9-]+_[a-z0-9.-]+(?=_)"  # namespace and name
# Addresses in these ranges stay in them, and no other enters them.
_IPV4_RANGES = ("00000000", "01111111", "1010100111111110", "1110", "1111")  # 0/8, 127/8, 169.254/16, 224/4, 240/4
_IPV6_RANGES = ("0" * 16, f"{0xFE80:016b}" + "0" * 48, "1" * 8)


class Mask:
    def __init__(self, key: bytes) -> None:
        self._key = hashlib.blake2b(key).digest()
        self._done: dict[str, str] = {}
        self._names: Mapping[str, str] = {}
        self._patterns: dict[tuple[bool, bool], re.Pattern[str]] = {}
        self._harmless = set(searched_words())

    def alias(self, kind: str, name: str) -> str:
        return f"{kind}-{self._hash(kind, name.lower()).hex()[:8]}"

    def allow(self, words: Iterable[str]) -> None:
        """Keep these lower-case words in free text from now on. A word that has been replaced stays replaced."""
        self._harmless.update(words)

    def set_names(self, kinds: Mapping[str, str]) -> None:
        """Set the names to replace wherever they stand as a word, each with its kind: host, switch or user."""
        self._names = {name.lower(): self.alias(kind, name) for name, kind in kinds.items()}
        for is_prose in (False, True):
            names = []
            for name in sorted(kinds, key=len, reverse=True):
                if not _is_common(name):
                    names.append(f"(?i:{re.escape(name)})")
                elif is_prose:
                    names.append(re.escape(name))
            any_name = f"(?<![0-9A-Za-z])(?:{'|'.join(names) or '(?!)'})(?![0-9A-Za-z])"
            known = {"pod": _POD, "name": any_name, **_PATTERNS}
            self._patterns[is_prose, False] = _any_of(known | {"path": _PATH})
            self._patterns[is_prose, True] = _any_of(_PRIVATE | known | {"word": _WORD})

    def text(self, text: str, is_prose: bool = True) -> str:
        """Mask the kernel's or a tool's text. Outside prose, a word such as `gpu` is not taken for the host's name."""
        return self._patterns[is_prose, False].sub(self._replace, text)

    def free_text(self, text: str, is_prose: bool = True) -> str:
        """Mask text that people choose. Only numbers, punctuation and harmless words stay."""
        return self._patterns[is_prose, True].sub(self._replace, text)

    def _replace(self, match: re.Match[str]) -> str:
        found = match[0]
        if match.lastgroup == "name":
            return self._names.get(found.lower()) or self.alias("name", found)
        if match.lastgroup == "labelled":
            return match["label"] + self._identifier(match["value"])
        if found not in self._done:
            replacers: Mapping[str | None, Callable[[str], str]] = {
                "version": str,
                "login": lambda login: self.alias("user", login),
                "query": lambda query: self.alias("query", query),
                "path": self.free_text,
                "word": self._word,
                "pod": lambda pod: re.sub("[^/_]+", lambda part: self.alias("name", part[0]), pod),
                "named_by_id": self._named_by_id,
                "colons": self._colons,
                "ipv4": self._ipv4,
                "kfd_id": lambda number: str(int(self._digits(f"{int(number):016x}"), 16)) if int(number) else number,
            }
            self._done[found] = replacers.get(match.lastgroup, self._digits)(found)
        return self._done[found]

    def _word(self, word: str) -> str:
        # A word stays harmless with a number or `lib` beside it. One or two letters, as in `r570`, name nobody.
        letters = word.lower().strip("0123456789")
        is_known = not self._harmless.isdisjoint((word.lower(), letters, letters.removeprefix("lib")))
        if is_known or re.fullmatch("[a-z]{0,2}", letters) or re.fullmatch(_JOB_OR_NUMBER, word):
            return word
        alias = f"masked{self._hash('word', word).hex()[:8]}"
        return alias.upper() if word.isupper() else alias

    def _identifier(self, value: str) -> str:
        bare = value.rstrip()
        if not bare.strip("0x:-") or bare in ("N/A", "Unknown") or "?" in bare:
            return value
        if re.fullmatch(r"(?:GPU|MIG)-[0-9a-f-]+", bare):
            return self._named_by_id(value)
        if re.fullmatch(r"(?:0x)?[0-9a-fA-F:-]+", bare):
            prefix = "0x" if bare.startswith("0x") else ""
            return prefix + self._digits(value.removeprefix("0x"))
        return self.alias("serial", bare)

    def _named_by_id(self, name: str) -> str:
        start = 4 if name.startswith(("GPU-", "MIG-")) else name.index("x") + 1
        return name[:start] + self._digits(name[start:])

    def _digits(self, text: str) -> str:
        """Replace the hexadecimal digits.

        Texts that began alike still do, because NCCL and CUDA match names by prefix.
        """
        bits = "".join(f"{int(digit, 16):04b}" for digit in re.findall(_HEX, text))
        new = iter(f"{self._scramble('id', bits):0{len(bits) // 4}x}")
        return re.sub(_HEX, lambda _: next(new), text)

    def _colons(self, text: str) -> str:
        """Mask an IPv6 address, a GID or a GUID. A PCI address or a time stays as it is."""
        if re.fullmatch(rf"{_HEX}{{4}}(?::{_HEX}{{4}}){{3}}", text):
            return self._digits(text)
        bare = text if text.endswith("::") else text.rstrip(":")
        try:
            address = ipaddress.IPv6Address(bare)
        except ValueError:
            return re.sub(_IPV4, lambda match: self._ipv4(match[0]), text)
        if address.ipv4_mapped:
            inner = self._ipv4(str(address.ipv4_mapped))
            if "." in bare:
                return f"::ffff:{inner}{text[len(bare) :]}"
            address = ipaddress.IPv6Address(f"::ffff:{inner}")
        elif int(address) > 1:
            bits = f"{int(address):0128b}"
            first = self._scramble("ipv6", bits[:64], _decides_ipv6_range)
            second = self._scramble("id", bits[64:]) if "1" in bits[64:] else 0  # an empty entry stays empty
            address = ipaddress.IPv6Address(first << 64 | second)
        return (address.packed.hex(":", 2) if len(bare) == 39 else str(address)) + text[len(bare) :]

    def _ipv4(self, text: str) -> str:
        octets = list(map(int, text.split(".")))
        if max(octets) > 255 or octets[0] in (127, 255) or not any(octets):
            return text
        bits = "".join(f"{octet:08b}" for octet in octets)
        return str(
            ipaddress.IPv4Address(self._scramble("ipv4", bits, lambda before: _leads_into(before, _IPV4_RANGES)))
        )

    def _scramble(self, kind: str, bits: str, is_kept: Callable[[str], bool] = lambda _: False) -> int:
        """Scramble bits so that two values keep a common prefix of the same length.

        The earlier bits decide each flip.
        """
        value = 0
        for place, bit in enumerate(bits):
            value = value << 1 | int(bit) ^ (0 if is_kept(bits[:place]) else self._hash(kind, bits[:place])[0] & 1)
        return value

    def _hash(self, kind: str, text: str) -> bytes:
        return hashlib.blake2b(f"{kind} {text}".encode(errors="replace"), key=self._key).digest()


def _any_of(patterns: Mapping[str, str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items()))


def _is_common(name: str) -> bool:
    """Tell whether a name could also be a word of the kernel's or a tool's, as `gpu` or `node0` could."""
    match = re.fullmatch(r"([a-z]*)(?:0|[1-9][0-9]*)?", name.lower())
    return match is not None and (len(match[1]) <= 2 or match[1] in searched_words())


def _leads_into(bits: str, ranges: tuple[str, ...]) -> bool:
    return any(len(each) > len(bits) and each.startswith(bits) for each in ranges)


def _decides_ipv6_range(bits: str) -> bool:
    # NCCL also looks whether the third group of an InfiniBand GID is zero.
    return _leads_into(bits, _IPV6_RANGES) or (32 <= len(bits) < 48 and "1" not in bits[32:])
