"""`nccl --suggest`: the site's conf file with the suggested lines merged in."""

import re
from collections.abc import Sequence

from hostcheck.collectors.job.nccl_settings import Settings
from hostcheck.outputs.terminal import printable
from hostcheck.rules.views.fabric.suggestion import Suggestion

_OWN = "# hostcheck: "  # marks the comments that the next merge replaces


def merged_conf(site_text: str, suggestions: Sequence[Suggestion], settings: Settings, whose: str = "") -> str:
    """Merge the suggestions into the conf file. Each comment gets its own line, or it would join the value."""
    path, names = settings.system_file, {each.name for each in suggestions}
    lines = [
        f"{_OWN}this is the whole {path}{whose}, with your other settings kept. Replace that file with it.",
        f"{_OWN}do not append it: NCCL uses the first line for each name, so the old values would stay in force.",
    ]
    for name, value, reason in suggestions:
        lines.append(f"{_OWN}{reason}")
        earlier = settings.values.get(name)
        if earlier and earlier.file != path and earlier.value != value:
            lines.append(f"{_OWN}{earlier} takes priority over this file, so remove it there")
        lines.append(f"{name}={value}")
    wanted = {f"{each.name}={each.value}" for each in suggestions}
    kept = [
        f"# replaced above: {line}" if line.partition("=")[0] in names else line
        for line in site_text.split("\n")
        if not line.startswith(_OWN) and line not in wanted
    ]
    text = "\n".join("\t".join(map(printable, line.split("\t"))) for line in [*lines, "", *kept])
    # Appended all the same, it must not run on from a last line that has no end.
    lead = "\n" if site_text and not site_text.endswith("\n") else ""
    return lead + re.sub(r"\n{3,}", "\n\n", text).rstrip("\n") + "\n"
