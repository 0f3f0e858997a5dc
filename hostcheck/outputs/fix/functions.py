"""The shell functions that plans call. A script holds only those that it uses."""

from collections.abc import Iterable
from typing import NamedTuple


class Function(NamedTuple):
    """A function's text, and the other functions that it calls."""

    text: str
    calls: tuple[str, ...] = ()


_RUN_SETPCI = """\
# setpci exits 0 even if the kernel refuses the write, so the register is read back.
run_setpci() {
    run setpci "$@" || return
    [ "$(setpci "$1" "$2" "${3%=*}")" != "${3#*=}" ] || return 0
    printf '%s did not take the value. Kernel lockdown, as under Secure Boot, refuses such writes.\\n' "$2" >&2
    return 1
}"""
_RUN_DCB = """\
# dcb can exit 0 after a failed write, so each KEY:VALUE that it was given is read back.
run_dcb() {
    run dcb "$@" || return
    { printf '%s\\n' "$*"; dcb -N "$1" show dev "$4"; } | awk '
        function check(key, value) { seen[table, key]; if (wanted[table, key] != value) wrong = 1 }
        {
            for (i = 1; i <= NF; i++) {
                if (split($i, pair, ":") != 2) table = $i
                else if (NR == 1) wanted[table, pair[1]] = pair[2]
                else if ((table, pair[1]) in wanted) check(pair[1], pair[2])
                else if ((table, "all") in wanted) check("all", pair[2])
            }
        }
        END { for (key in wanted) if (!(key in seen) && key !~ /all$/) wrong = 1; exit wrong }' && return
    printf '%s did not take these settings.\\n' "$4" >&2
    return 1
}"""
_MUST_WORK = """\
must_work() {
    "$@" >/dev/null || { printf '"%s" fails, so global pause is left on.\\n' "$*" >&2; return 1; }
}"""
_PAUSE_OFF = """\
# A port with neither pause nor PFC drops packets, so restore_pause undoes pause_off if a later step fails.
paused=''
pause_off() {
    shown=$(ethtool -a "$1") || return
    before=$(printf '%s\\n' "$shown" | awk '$1 == "RX:" { rx = $2 } $1 == "TX:" { tx = $2 } END { print rx, tx }')
    [ "$before" != "off off" ] || return 0
    paused=$(printf '%s\\n' "$1 $before" ${paused:+"$paused"})
    run ethtool -A "$1" rx off tx off
}
restore_pause() {
    printf '%s\\n' "$paused" | while read -r port rx tx; do
        [ -z "$port" ] || run ethtool -A "$port" rx "${rx:-on}" tx "${tx:-on}" || :
    done
    paused=''
}"""
_REPLACE = """\
# Replaces file $1 with standard input in one step, with the owner and mode of file $2.
replace() {
    mkdir -p "$ROOT${1%/*}" && file=$(readlink -f "$ROOT$1") && new=$(mktemp "$file.XXXXXX") || return
    if [ -e "$ROOT$2" ]; then cp -p "$ROOT$2" "$new"; else chmod 644 "$new"; fi &&
        cat >"$new" && sync "$new" && mv -f "$new" "$file" && return
    rm -f "$new"
    return 1
}"""
_PUT_LAST = """\
# Boot scripts run in the order of their names. This one is renamed to come last, so that its values win.
put_last() {
    name=$(printf '%s\\n' "$ROOT${1%/*}"/*.sh | NAME=${1##*/} awk -F/ '
        BEGIN { split(ENVIRON["NAME"], own, "-") }
        $NF ~ /^[0-9]+-[0-9]+-/ && split($NF, other, "-") && other[3] != own[3] && other[1] other[2] >= own[1] own[2] {
            own[1] = other[1]
            own[2] = sprintf("%06d", other[2] + 1)
        }
        END { print own[1] "-" own[2] "-" own[3] }')
    put "${1%/*}/$name"
}"""
_SET_LINE = """\
# A copy that differs from the file may be old or incomplete, so it is kept and a new one is made beside it.
backed_up=''
back_up() {
    case ${1##*/} in *hostcheck*) return ;; esac
    [ -e "$ROOT$1" ] && [ "$1" != "$backed_up" ] || return 0
    copy=$1.before-hostcheck number=1
    while [ -e "$ROOT$copy" ] && ! cmp -s "$ROOT$1" "$ROOT$copy"; do
        number=$((number + 1))
        copy=$1.before-hostcheck.$number
    done
    replace "$copy" "$1" <"$ROOT$1"
    backed_up=$1
}
# In file $1, replaces the lines that set $2 by line $3. With no $3, removes them.
set_line() {
    printf '+ in %s, %s\\n' "$1" "${3:-remove $2}"
    old=$ROOT$1
    [ -e "$old" ] || old=/dev/null
    lines=$(NAME=$2 LINE=${3:-} awk -F= '
        function put_line() { if (ENVIRON["LINE"] != "" && !done++) print ENVIRON["LINE"] }
        { if ($1 == ENVIRON["NAME"]) put_line(); else print }
        END { put_line() }' "$old")
    [ "$lines" != "$(cat "$old")" ] || return 0
    back_up "$1"
    printf '%s\\n' "$lines" | replace "$1" "$1"
}"""

FUNCTIONS = {
    "run": Function("""run() { printf '+ %s\\n' "$*"; "$@"; }"""),
    "run_setpci": Function(_RUN_SETPCI, ("run",)),
    "run_dcb": Function(_RUN_DCB, ("run",)),
    "must_work": Function(_MUST_WORK),
    "pause_off": Function(_PAUSE_OFF, ("run",)),
    "write": Function("""write() { printf '+ write %s to %s\\n' "$2" "$1"; printf '%s\\n' "$2" >"$ROOT$1"; }"""),
    "replace": Function(_REPLACE),
    "put": Function("""put() { printf '+ write %s\\n' "$1"; replace "$1" "$1"; }""", ("replace",)),
    "put_last": Function(_PUT_LAST, ("put", "replace")),
    "set_line": Function(_SET_LINE, ("replace",)),
}
WRITE_FILES = {"write", "replace"}  # the functions that use $ROOT


def with_those_called(names: Iterable[str]) -> list[str]:
    """Return these functions and those that they call, in the order in which a script defines them."""
    needed = set(names)
    for name in list(needed):
        needed.update(FUNCTIONS[name].calls)
    return [name for name in FUNCTIONS if name in needed]
