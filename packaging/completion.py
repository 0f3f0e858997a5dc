"""Prints bash's completion for hostcheck. It is a fixed table, so that a tab does not start Python."""

from collections.abc import Iterator
from typing import Any

import typer

from hostcheck.cli import build_app
from hostcheck.rules.catalogue import FAMILIES, all_rules

_TAKE_RULES = ("--only", "--skip", "--require", "explain", "ack")
_SCRIPT = """\
_hostcheck() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} last=${{COMP_WORDS[COMP_CWORD - 1]}} command= options words
    local rules="{rules}"
    ((COMP_CWORD > 1)) && command=${{COMP_WORDS[1]}}
    case $command in {groups}) ((COMP_CWORD > 2)) && command+=" ${{COMP_WORDS[2]}}" ;; esac
    case $command in
{commands}
    esac
    case "$command $last" in
{values}
    *) [[ $word == -* ]] && words=$options ;;
    esac
    COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _hostcheck hostcheck
"""


def _walk(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from _walk(f"{name} {word}".strip(), below)


def render() -> str:
    groups, commands, values = [], [], []
    for name, command in _walk("", typer.main.get_command(build_app([]))):
        below, flags = list(getattr(command, "commands", ())), ["--help"]
        groups += [name] if name and below else []
        for option in command.params:
            names = [each for each in (*option.opts, *option.secondary_opts) if each.startswith("-")]
            flags += names
            if names and not option.is_flag:
                choices = [str(getattr(each, "value", each)) for each in getattr(option.type, "choices", ())]
                words = "$rules" if names[0] in _TAKE_RULES else " ".join(choices)
                values.append("    " + " | ".join(f'"{name} {each}"' for each in names) + f') words="{words}" ;;')
        words = "$rules" if name in _TAKE_RULES else " ".join(below)
        commands.append(f'    "{name}") options="{" ".join(flags)}" words="{words}" ;;')
    rules = " ".join((*all_rules(), *FAMILIES))
    return _SCRIPT.format(
        rules=rules, groups=" | ".join(groups), commands="\n".join(commands), values="\n".join(values)
    )


if __name__ == "__main__":
    print(render(), end="")
