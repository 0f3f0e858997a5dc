"""The plan as a script that someone reads, and then runs."""

from collections.abc import Iterator, Sequence

from hostcheck.collectors.names import fold
from hostcheck.fixing.plan import Planned
from hostcheck.fixing.planned_host import PlannedHost
from hostcheck.outputs.fix.functions import FUNCTIONS, WRITE_FILES
from hostcheck.outputs.fix.shell import ScriptWriter, comment, here_document, word
from hostcheck.outputs.report.text import blind_spot_lines, utc
from hostcheck.outputs.terminal import printable

ROOT = "ROOT=${HOSTCHECK_ROOT:-} # a folder to use instead of /, such as a mounted image"
_GUARDS = """\
stop() { printf 'Stopped: %s.\\n' "$*" >&2; exit 1; }
case ${1:-} in "" | --force) ;; *) stop "the only option is --force" ;; esac
[ "$(uname -n)" = "$HOST" ] || stop "this plan is for $HOST, and this is $(uname -n)\""""
_JOB_GUARD = """\
# Only a program's queue pairs have a pid. If rdma cannot list them, any open RDMA device counts.
is_in_use() {
    if pairs=$(rdma resource show qp 2>/dev/null); then
        printf '%s\\n' "$pairs" | RAILS=" $RAILS " awk '
            { split($2, link, "/") }
            / pid [0-9]/ && index(ENVIRON["RAILS"], " " link[1] " ") { found = 1 }
            END { exit !found }'
    else
        [ -n "$(find "$ROOT"/proc/[0-9]*/fd -lname '/dev/infiniband/uverbs*' 2>/dev/null)" ]
    fi
}
if [ "${1:-}" != --force ] && is_in_use; then
    stop "a job uses the NICs. Drain the host, or give --force"
fi"""
_GPU_GUARD = """\
if [ "${1:-}" != --force ] && [ -n "$(find "$ROOT"/proc/[0-9]*/fd -lname /dev/nvidia-uvm 2>/dev/null)" ]; then
    stop "a program uses the GPUs. Drain the host, or give --force"
fi"""


def render(host: PlannedHost, plan: Sequence[Planned]) -> str:
    applied = [each for each in plan if each.is_applied]
    dropped = fold(each.step.device for each in applied if each.step.drops_link)
    notes = [f"WARNING: the links of {dropped} will drop for a moment."] if dropped else []
    if any(each.step.at_boot for each in applied):
        notes.append("Some changes are lost at reboot. `hostcheck fix --persist` prints a script that keeps them.")
    return script(host, "Fix plan", applied, notes, _left_to_do(plan), minds_jobs=True)


def script(
    host: PlannedHost,
    title: str,
    steps: Sequence[Planned],
    notes: Sequence[str],
    closing: str,
    minds_jobs: bool = False,
) -> str:
    """Return a script that makes the changes and edits in `steps`, and then prints `closing`."""
    now = host.time
    heading = [f"{title} from hostcheck for {host.name}{f', as it was at {utc(now)}' if now else ''}."]
    if steps:
        heading += [
            "Read it, then run it on that host as root. It stops at the first error, and is safe to run again.",
            *notes,
        ]
    else:
        heading += ["It changes nothing, and only prints the text below." if closing else "There is nothing to do."]
    heading += host.caveats
    heading += [f"Not checked, and therefore not in this plan: {line}" for line in blind_spot_lines(host.outcome)]
    paragraphs = ["\n".join(["#!/bin/sh", *(line for text in heading for line in comment(text))])]
    if steps:
        paragraphs += _body(host, steps, minds_jobs)
    if closing:
        paragraphs.append(here_document("cat", closing))
    return "\n\n".join(paragraphs) + "\n"


def _body(host: PlannedHost, steps: Sequence[Planned], minds_jobs: bool) -> Iterator[str]:
    writer = ScriptWriter()
    blocks = list(writer.blocks(steps))
    rails = host.fabric_nics if minds_jobs else ()
    variables = [f"HOST={word(host.name)}", *([f"RAILS={word(' '.join(rails))}"] if rails else [])]
    minds_gpus = any(each.step.needs_idle_gpus for each in steps)
    needs_root = rails or minds_gpus or WRITE_FILES.intersection(writer.functions)
    yield "\n".join([*variables, *writer.assignments, *([ROOT] if needs_root else [])])
    yield "set -eu\numask 022"
    tools = dict.fromkeys(word(each.step.argv[0]) for each in steps if each.step.argv)
    checks = [f'command -v {tool} >/dev/null || stop "{tool} is not installed"' for tool in tools]
    yield "\n".join([_GUARDS, *checks])
    yield from [_JOB_GUARD] if rails else []
    yield from [_GPU_GUARD] if minds_gpus else []
    yield "\n".join(FUNCTIONS[name].text for name in writer.functions)
    ends_pause = any(block.ends_pause for block in blocks)
    if ends_pause:
        yield "trap restore_pause EXIT\ntrap 'exit 1' HUP INT TERM"
    for block in blocks:
        warning = f"WARNING: the link of {fold(block.devices)} drops for a moment"
        lines = [f"printf '%s\\n' {word(warning)} >&2"] if block.drops_link else []
        yield "\n".join([*comment(block.title), *lines, *block.looped(block.commands)])
    if ends_pause:
        yield "trap - EXIT"


def _left_to_do(plan: Sequence[Planned]) -> str:
    lines = []
    for kind, heading in (("hands", "Manual steps:"), ("reboot", "Steps that need a reboot:")):
        alike: dict[tuple[str, str, str], list[Planned]] = {}
        for each in (each for each in plan if each.step.kind == kind):
            alike.setdefault((each.rule, each.what, each.step.text), []).append(each)
        if alike:
            lines += ["", heading]
        for (rule, what, text), group in alike.items():
            labels = fold(each.label for each in group if each.label)
            lines += comment(f"{rule}, {labels}: {what}" if labels else f"{rule}: {what}", "- ", "  ")
            lines += dict.fromkeys(f"  Where: {printable(str(part))}" for each in group for part in each.parts)
            lines += comment(text, "  ", "  ")
            lines += dict.fromkeys(f"      {printable(command)}" for each in group for command in each.commands)
    if any(each.is_applied for each in plan):
        lines += ["", "The commands have run. `hostcheck run` shows whether they have worked."]
    return "\n".join(lines).strip("\n")
