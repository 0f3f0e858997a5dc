"""Upgrades a host's report from format 1 to format 2, once, when it is opened.

Format 1 stored only the printed sentences, so this is the one place that splits a sentence into fields.
"""

import re
from typing import Any

from hostcheck.collectors.names import fold
from hostcheck.rules.finding import Ref, refs_named
from hostcheck.rules.finding_json import upgrade_finding
from hostcheck.rules.views.fleet.parts import Part

# A report with no `coverage`, or one that --only has cut, shows by these rules what was not seen.
WITNESSES = {
    "gpu-errors": "the GPUs' health",
    "gpu-nic-root-mismatch": "the GPUs' placement",
    "rdma-port-down": "the ports",
    "nccl-tcp-fallback": "NCCL's transport",
}
RUN_AGAIN = "run `hostcheck run` as root on the host itself, outside any job and with all rules"
Fields = dict[str, Any]


def from_format_1(report: Fields) -> Fields:
    """Return the report in format 2. A damaged one raises one of the errors in `BAD_JSON`."""
    parts = report.get("parts") or _parts(report)
    names = {part.get("bdf"): part.get("name") for part in parts if isinstance(part, dict)}
    report = report | {
        "schema": 2,
        "upgraded_from": 1,
        "findings": [_finding(fields, names) for fields in report["findings"]],
        "silenced": [_finding(fields, names) for fields in report.get("silenced", ())],
        "checks": [_check(fields) if "reason" in fields else fields for fields in report["checks"]],
        "parts": parts,
    }
    # The first release lacked the fields below.
    if "coverage" not in report:
        unseen = [{"what": what, "remedy": RUN_AGAIN} for what in _unseen(report)]
        report |= {"coverage": "partial" if unseen else "full", "not_seen": unseen}
    if report.get("rail_gbps") is None:
        # A bond's port shows the rate of only one member.
        fabric = (nic for nic in report.get("nics") or () if nic["role"] == "fabric" and "bond" not in nic["name"])
        report["rail_gbps"] = {str(nic["name"]): nic["gbps"] for nic in fabric if nic["gbps"]}
    if not isinstance(report.get("overview"), list):
        count, rails = len(report.get("gpus") or ()), fold(report["rail_gbps"]) or "none shown"
        report["overview"] = [f"{count} {'GPU' if count == 1 else 'GPUs'}. Rails: {rails}."]
    return report


def _finding(fields: Fields, names: dict[Any, Any]) -> Fields:
    """Upgrade one finding. `names` has each part's name by its PCI address."""
    subjects, summary = fields["subjects"], fields["summary"]
    label, colon, what = summary.partition(": ")
    # A sentence about the whole host may have a colon too.
    if not colon or not subjects or not re.search(r"\d|^\S+$", label) or subjects[0] in ("gpus", "fabric-nics"):
        label, what = "", summary
    advice = fields.get("fix", "").removesuffix("\n".join(fields.get("commands", ()))).rstrip("\n")
    merged = label.split(", ") if ", " in label and "(" not in label else []
    # The devices that the label does not name were only affected.
    words = set(re.findall(r"[0-9a-f:]{10,}\.\d|[\w.-]+", label.partition(" (above ")[0]))
    refs = [
        ref._replace(
            affected=ref.type == "device" and bool(label) and words.isdisjoint((ref.name, names.get(ref.name)))
        )
        for ref in refs_named(subjects)
    ]
    quoted = re.findall(r"\b([A-Z][A-Z0-9]*_[A-Z0-9_]+)=", " ".join([what, *fields.get("evidence", ())]))
    refs += [Ref("topic", name, affected=True) for name in dict.fromkeys(quoted)]
    split = {"label": label, "what": what, "advice": advice, "merged_labels": merged}
    return upgrade_finding({"scope": None} | fields | split) | {"typed_subjects": [ref._asdict() for ref in refs]}


def _check(fields: Fields) -> Fields:
    reason = fields["reason"]
    if "unchecked" not in fields:
        return fields | {"explained_by": reason.removeprefix("explained by ")}
    # The form is "origin: why; origin: why", where a why may have a semicolon of its own.
    reasons = (text.partition(": ") for text in re.split(r"; (?=[^;]*?: )", reason))
    gaps = [{"subjects": fields["unchecked"], "origin": origin, "why": why} for origin, _, why in reasons]
    return fields | {"gaps": gaps}


def _unseen(report: Fields) -> list[str]:
    skipped = {check["rule"] for check in report["checks"] if check["result"] == "skipped"}
    if any(finding["rule"] == "topology-hidden" for finding in report["findings"]):
        skipped.discard("gpu-nic-root-mismatch")  # A guest cannot show where its GPUs are.
    ran = {check["rule"] for check in report["checks"]}
    unseen = [what for rule, what in WITNESSES.items() if rule in skipped or rule not in ran]
    if report.get("gpus") is None:
        unseen.append("the GPUs")
    if report.get("errors"):
        unseen.append("the parts that an internal error skipped")
    return unseen


def _parts(report: Fields) -> list[Fields]:
    cables = (report.get("inventory") or {}).get("cables", ())
    ends = {name: f"{switch} port {port}" if port else switch for _, name, switch, port in cables}
    gpus = [Part(f"GPU{gpu['index']}", "gpu", gpu["bdf"], gpu["model"]) for gpu in report.get("gpus") or ()]
    nics = [Part(nic["name"], "nic", nic["bdf"], switch_port=ends.get(nic["name"])) for nic in report.get("nics") or ()]
    return [part._asdict() for part in gpus + nics]
