"""Which of NCCL's log messages matter, and what each one says."""

import re
from functools import cache, lru_cache

from hostcheck.collectors.job_log.log import Note

# Run on whole blocks, so every choice starts with a literal, which `re` rejects at a glance. A choice's group, or else
# its whole match, leaves out what varies from line to line: equal messages are then understood only once.
_WANTED = rb"""NCCL%(unless)s(?:[ ]INFO[ ](?:
    C(?: hannel[ ]%(link)s | onnected[ ]all[ ]rings,[ ]use[ ]ring[ ]PXN[ ]\d[ ]GDR[ ]\d
       | ou\w+[ ]not[ ](?:open[ ]libibverbs|find[ ]a[ ]path[ ]for[ ]pattern) )
  | R(?: ing[ ]%(link)s | CCL[ ]version[ :]+[\d.]+ )
  | N(?: ET\\?/(?: IB[ ]?:[ ](?: Using[ ][^\n;:]*(?::\d\\?/[^\n;:]*)* | \[\d+\][ ]\S+ | No[ ]device[ ]found
                               | GPU[ ]Direct[ ]RDMA[ ]\w+[ ]for[ ](?:HCA|GPU) )
                 | Socket[ ]?:[ ]Using | OFI[ ](?:Selected|No[ ]eligible|Need[ ]to[ ]force)[^\n\[(]{0,80}
                 | OFI[ ](?:Initializing[ ]aws-ofi-nccl|Using[ ]Libfabric[ ]version)[ ][\d.]+ )
       | CCL(?: [ ]version[ ][\d.]+
              | _(?!COMM_ID|HOSTID)[A-Z0-9_]{1,40}[ ]set[ ][^\n\["]{0,200} ) )
  | comm[ ]\w+[ ]rank[ ]\d+[ ]nRanks[ ](?: \d+[ ](nNodes[ ]\d+)(?![ \w]{0,40}MNNVL[ ]1) | [ \w]{0,60}(MNNVL[ ]1) )
  | [nc](?:cclCommInit\w+[ ]c)?omm[ ]\w+[ ]rank[ ](?P<rank>\d{1,7})[ ]nranks[ ](?P<size>\d{1,7})
        (?P<stage>[ ]cudaDev[ \w]{1,150}-[ ](?:Init[ ]START|Init[ ]COMPLETE|Destroy[ ]COMPLETE))?
  | Bootstrap[ ]?:[ ]Using[ ]\S{1,100}
  | Using[ ](?:internal[ ]N|n)etwork[ ][\w -]{1,30} | Assigned[ ]NET[ ]plugin[ ][\w -]{1,30}
  | Failed[ ]to[ ]open[ ]libibverbs | GPU[ ]Direct[ ]RDMA[ ]Disabled[ ]for[ ]GPU
  | group%(trace)s | enqueue%(trace)s | /\S{1,300}/(?:group|enqueue)%(trace)s
  %(others)s )
| [ ](?: WARN[ ][^\n\[]{0,300} | version[ ]2[\d.]+ | error%(error)s | Error%(error)s | failure%(error)s )
| \.(?P<pytorch>cpp) )"""
# Where collectives are traced they are nearly all of a log, so they are turned away before any choice is tried.
_NO_COLLECTIVE = rb"(?![ ]INFO[ ](?:All|Reduce|Broadcast|Send|Recv))"
_PARTS = {
    # Most channels are P2P or SHM, so those are turned away first. The group reaches back to "[send]".
    b"link": rb"(?![^v]{1,90}via[ ][PS])(?=[^N]{1,90}NET)[^N]*(.{14}NET\\?/[\w -]{1,24}[\w\\/()]{0,40})",
    b"trace": rb"\.cc:\d+[ ](?:\(\w+\)[ ])?-(?:>|\\u003[eE])[ ][1-6]\b",
    b"error": rb"[^\n]{0,250}?(?:(?:unhandled[ ]\w+|internal)[ ]error|invalid[ ](?:usage|argument)|remote[ ]process)",
}

# A failure's name, and the words of the warning that show it. The first that fits wins.
_FAILURES = {
    "forced-network": r"network \S* ?not found|Failed to initialize any NET plugin",
    "no-interface": r"no socket interface found|NET/Socket : no interface found|No usable listening interface",
    "mixed-transports": r"wrong (?:socket )?type",
    "mixed-link-layers": r"different link_layer|only one link|incompatible devices|device is incompatible with",
    "queue-pair": r"ibv_modify_qp failed",
    "locked-memory": r"(?:ibv_(?:reg_mr\w*|create_qp|create_cq)|mlx5dv_create_qp) failed(?!.*(?:Bad addr|Invalid arg))",
    "registration": r"ibv_reg_\w+ failed|Unable to register memory",
    "unresponsive": r"NET/OFI.*(?:[Uu]nresponsive (?:receiver|remote)|[Uu]nreachable remote)",
    "length": r"Got completion.*(?:error 1\b|status=1\b|LOC_LEN_ERR)",
    "retries": r"Got completion.*(?:error 12\b|status=12\b|RETRY_EXC_ERR\(12\))",
    # Before 2.23 every event has the same words, and most are harmless.
    "fatal-event": r"async fatal event|Got async event ?: .*(?:catastrophic|work queue error|CQ error)",
    "completion": r"Got completion|NET/OFI Request.*completed with error",
    "mismatch": r"collective mismatch|[Mm]essage truncated",
    "shared-memory": r"shared memory (?:segment|file)|failed to extend /dev/shm|posix_fallocate failed",
    "duplicate-gpu": r"Duplicate GPU detected",
    "gpu-call": r"(?:Cuda|CUDA|HIP) failure|Failed to CUDA (?:host )?[cm]?alloc",
    "connect": r"[Cc]onnect to \S+ (?:failed|returned)(?!.*retrying)|socketPollConnect.*(?:returned|failed)",
}
_MEANINGS = (
    # NCCL tries buffer registration and the like, and does without them when it gets one of these.
    (
        "gpu-refusal",
        r"^NCCL WARN .*(?:Cuda|CUDA|HIP) failure.*(?:invalid argument|not supported|not permitted|already)",
    ),
    *((kind, rf"^NCCL WARN .*?(?:{words})") for kind, words in _FAILURES.items()),
    ("no-verbs", r"open libibverbs"),
    ("unopened", r"Unable to open device"),
    ("plugin-declined", r"NET/OFI.*(?:Only EFA|No eligible|initialization failed)"),
    ("closed", r"^NCCL WARN .*Connection closed by remote"),
    ("warning", r"^NCCL WARN"),
    ("error", r"^NCCL (?:[eE]rror|failure)|\.cc:\d+ .*-> \d"),
    ("direct", r"NET/([\w -]+)/\d+(?:\(\d+\))?/GDRDMA"),
    # Other output can tear a line. Only one that ends properly shows that GDRDMA is not there.
    ("staged-send", r"\[send\] via NET/([\w -]+)/\d+(?:\(\d+\))?(?:$|/[^G])"),
    ("staged", r"via NET/([\w -]+)/\d+(?:\(\d+\))?(?:$|/[^G])"),
    ("link", r"via NET/([\w -]+)/"),
    ("network", r"(?:[Nn]etwork|NET plugin) ((?:Fast)?Socket|IBext(?:_v\d+)?|(?:AWS )?Libfabric|[\w-]+)"),
    ("devices", r"NET/IB ?: (?:Using )?(\[\d.*)"),
    ("address", r"Bootstrap ?: Using [^:]+:([^<]+)<"),
    ("no-device", r"No device found"),
    ("sockets", r"NET/Socket ?: Using"),
    ("provider", r"Selected [Pp]rovider is (\w+)"),
    ("no-gdr-support", r"GDR not supported|RDMA Disabled for HCA"),
    ("gdr-support", r"RDMA Enabled for HCA"),
    ("distant", r"RDMA Disabled for GPU"),
    ("ring-gdr", r"use ring PXN \d GDR (\d)"),
    ("nodes", r"^nNodes (\d{1,9})"),
    ("nvlink-domain", r"^MNNVL 1"),
    ("ranks", r"^ranks (\d{1,9})"),
    ("version", r"([NR]CCL) version[ :]+(\d+\.\d+\.\d+)"),
    ("release", r"(?:Initializing|Using) (aws-ofi-nccl|Libfabric) (?:version )?(\d+(?:\.\d+)+)"),
    ("no-path", r"not find a path for pattern"),
    ("setting", r"(NCCL_\w+) set (?:by environment )?to (\S*?)\.?(?:\s|$)"),
)

_POINT_AT_A_PEER = ("retries", "length", "completion", "connect", "closed")
_PEER = r"(?:peer|[Cc]onnect to) (?:::ffff:)?([\w.:%-]{1,255})<"

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|([/\"nrt]))")
_BREAKS = {"n": "\n", "r": "\n", "t": " "}
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NEXT_MESSAGE = re.compile(r"""[\r\n\x1b]|"(?:,|}|$)|\s?[\w.-]{1,64}:\d+:\d+ (?:\[|$)|\\+$""")


@cache
def wanted(every_line: bool) -> re.Pattern[bytes]:
    extent = {b"unless": b"", b"others": b"|"} if every_line else {b"unless": _NO_COLLECTIVE, b"others": b""}
    return re.compile(_WANTED % (_PARTS | extent), re.VERBOSE)


def unescaped(raw: bytes) -> str:
    """Without the escapes of JSON, in which container runtimes and log stores wrap a line."""
    text = raw.decode(errors="replace")
    if "\\" not in text:
        return text
    return COLOUR.sub("", _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else _BREAKS.get(m[2], m[2]), text))


def message_of(raw: bytes) -> str:
    """The first message in these bytes, without whatever follows it on the line."""
    return _NEXT_MESSAGE.split(unescaped(raw), maxsplit=1)[0].strip()


@lru_cache(maxsize=1 << 14)
def meaning(essence: bytes) -> Note:
    text = message_of(essence)
    for kind, pattern in _meanings(text.startswith("NCCL WARN")):
        if match := pattern.search(text):
            if kind == "devices":
                listed = re.sub(r":uverbs\d+", "", match[1])  # a device's node, and no device
                return Note(kind, " ".join(re.findall(r"[\w.-]{1,64}:\d+/(?:IB|RoCE)", listed)))
            if kind in _POINT_AT_A_PEER and (peer := re.search(_PEER, text)):
                return Note(kind, peer[1])
            return Note(kind, " ".join(match.groups()))
    return Note("other")


@cache
def _meanings(of_warnings: bool) -> list[tuple[str, re.Pattern[str]]]:
    return [(kind, re.compile(pattern)) for kind, pattern in _MEANINGS if of_warnings or kind not in _FAILURES]


def with_level(line: str) -> str:
    """Puts back the `NCCL INFO` or `NCCL WARN` that a write-up, or PyTorch's "Last error", leaves off."""
    if "NCCL INFO" in line or "NCCL WARN" in line:
        return line
    if failure := re.search(
        r"Call to ibv_|NET/IB ?: Got completion|Duplicate GPU|Bootstrap : no socket|Cuda fail", line
    ):
        return line if "retrying" in line else f"NCCL WARN {line[failure.start() :]}"
    start = re.search(
        r"(?:Channel|Ring) \d.{1,90} via NET/|NET/(?:OFI|IB ?:|Socket ?:) |RCCL version|Using network [IS]", line
    )
    return f"NCCL INFO {line[start.start() :]}" if start else line
