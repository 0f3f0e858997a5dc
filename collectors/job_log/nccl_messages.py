"""Parses the INFO lines in which NCCL says what it uses. Messages about faults are in `signatures`."""

import re
from functools import cache, lru_cache

from hostcheck.collectors.job_log.log import LogMessage

# This runs on whole blocks, so each choice starts with a literal, which `re` rejects quickly. A choice's group, or else
# its whole match, leaves out what varies from line to line: equal messages are then understood only once.
_WANTED = r"""NCCL%(unless)s(?:[ ]INFO[ ](?:
    C(?: hannel[ ]%(link)s | onnected[ ]all[ ]rings,[ ]use[ ]ring[ ]PXN[ ]\d[ ]GDR[ ]\d
       | ould[ ]not[ ]find[ ]a[ ]path[ ]for[ ]pattern )
  | R(?: ing[ ]%(link)s | CCL[ ]version[ :]+[\d.]+ )
  | N(?: ET/(?: IB[ ]?:[ ](?: Using[ ][^\n;:]*(?::\d[:\d-]{0,12}/[^\n;:]*)* | \[\d+\][ ]\S+
                            | GPU[ ]Direct[ ]RDMA[ ]\w+[ ]for[ ](?:HCA|GPU) )
              | Socket[ ]?:[ ]Using(?:[ ]\[\d+\][^\s<]{1,80}<\d+>){0,8}
              | OFI[ ](?:Selected|Need[ ]to[ ]force)[^\n\[(]{0,80}
              | OFI[ ](?:Initializing[ ]aws-ofi-nccl|Using[ ]Libfabric[ ]version)[ ][\d.]+ )
       | CCL(?: [ ]version[ ][\d.]+
              | _(?!COMM_ID|HOSTID)[A-Z0-9_]{1,40}[ ]set[ ][^\n\["]{0,200} ) )
  | comm[ ]\w+[ ]rank[ ]\d+[ ]nRanks[ ](?: \d+[ ](nNodes[ ]\d+)(?![ \w]{0,40}MNNVL[ ]1) | [ \w]{0,60}(MNNVL[ ]1) )
  | (?:\[Rank[ ]\d+\][ ])?[nc](?:cclCommInit\w+[ ]c)?omm[ ]\w+[ ]rank[ ](?P<rank>\d{1,7})[ ]nranks[ ](?P<size>\d{1,7})
        (?P<stage>[ ]cudaDev[ \w]{1,150}-[ ](?:Init[ ]START|Init[ ]COMPLETE|(?:Destroy|Abort)[ ]COMPLETE))?
  | Bootstrap[ ]?:[ ]Using[ ]\S{1,100}
  | Using[ ](?:internal[ ]N|n)etwork[ ][\w -]{1,30} | Assigned[ ]NET[ ]plugin[ ][\w -]{1,30}
  | GPU[ ]Direct[ ]RDMA[ ]Disabled[ ]for[ ]GPU
  %(others)s )
| [ ]version[ ]2[\d.]+ )"""
# Where collectives are traced they are nearly all of a log, so they are rejected before any choice is tried.
_NO_COLLECTIVE = r"(?![ ]INFO[ ](?:All|Reduce|Broadcast|Send|Recv))"
# Most channels are P2P or SHM, so those are rejected first. The group reaches back to "[send]".
_LINK = r"(?![^v]{1,90}via[ ][PS])(?=[^N]{1,90}NET)[^N]*(.{14}NET/[\w -]{1,24}[\w/()]{0,40})"

_MEANINGS = (
    # The value of a connection is its network and the number of its device, as "IB/3".
    ("direct", r"NET/([\w -]+/\d+)(?:\(\d+\))?/GDRDMA"),
    # Other output can tear a line. Only one that ends properly shows that GDRDMA is not there.
    ("staged-send", r"\[send\] via NET/([\w -]+/\d+)(?:\(\d+\))?(?:$|/Shared)"),
    ("staged", r"via NET/([\w -]+/\d+)(?:\(\d+\))?(?:$|/Shared)"),
    ("link", r"via NET/([\w -]+)/"),
    (
        "network",
        r"(?:[Nn]etwork|NET plugin) "
        r"((?:Fast)?Socket|IBext(?:_v\d+)?|NCCL RDMA Plugin(?: v\d+)?|(?:AWS )?Libfabric|[\w-]+)",
    ),
    ("devices", r"NET/IB ?: (?:Using )?(\[\d.*)"),
    ("address", r"Bootstrap ?: Using [^:]+:([^<]+)<"),
    ("sockets", r"NET/Socket ?: Using"),
    ("provider", r"Selected [Pp]rovider is (\w+)"),
    ("no-gdr-support", r"GDR not supported|RDMA Disabled for HCA"),
    ("gdr-support", r"RDMA Enabled for HCA"),
    ("distant", r"RDMA Disabled for GPU"),
    ("ring-gdr", r"use ring PXN \d GDR (\d)"),
    ("nodes", r"^nNodes (\d{1,9})"),
    ("nvlink-domain", r"^MNNVL 1"),
    ("version", r"([NR]CCL) version[ :]+(\d+\.\d+\.\d+)"),
    ("release", r"(?:Initializing|Using) (aws-ofi-nccl|Libfabric) (?:version )?(\d+(?:\.\d+)+)"),
    ("no-path", r"not find a path for pattern"),
    ("setting", r"(NCCL_\w+) set (?:by environment )?to (\S*?)\.?(?:\s|$)"),
)


@cache
def wanted(every_line: bool) -> re.Pattern[str]:
    """Return the pattern of the lines that matter. In a short log every INFO line does, since it names a host."""
    extent = {"unless": "", "others": "|"} if every_line else {"unless": _NO_COLLECTIVE, "others": ""}
    return re.compile(_WANTED % {"link": _LINK, **extent}, re.VERBOSE | re.ASCII)


@lru_cache(maxsize=1 << 14)
def meaning(text: str) -> LogMessage:
    """Return what a match of `wanted` says."""
    for kind, pattern in _MEANINGS:
        if match := re.search(pattern, text.strip()):
            if kind == "devices":
                listed = re.sub(r":uverbs\d+|(?<=:\d):[-\d]*:[-\d]*(?=/)", "", match[1])  # a node, or a rail and plane
                return LogMessage(kind, " ".join(re.findall(r"[\w.-]{1,64}:\d+/(?:IB|RoCE)", listed)))
            return LogMessage(kind, " ".join(match.groups()))
    return LogMessage("other")


def with_level(line: str) -> str:
    """Put back the `NCCL INFO` or `NCCL WARN` that a write-up leaves off."""
    if re.search("NCCL (?:INFO|WARN|ATTN)", line):
        return line
    if failure := re.search(
        r"Call to ibv_|NET/IB ?: Got completion|Duplicate GPU|Bootstrap : no socket|Cuda fail", line
    ):
        return line if "retrying" in line else f"{line[: failure.start()]}NCCL WARN {line[failure.start() :]}"
    start = re.search(
        r"(?:Channel|Ring) \d.{1,90} via NET/|NET/(?:OFI|IB ?:|Socket ?:) |RCCL version|Using network [IS]", line
    )
    return f"NCCL INFO {line[start.start() :]}" if start else line
