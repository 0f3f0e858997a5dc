"""Every small change to a module that a test ought to notice. Texts are left to the golden messages."""

import ast
import copy
import itertools
from typing import NamedTuple

COMPARISONS = {
    ast.Lt: (ast.LtE, ast.GtE),
    ast.LtE: (ast.Lt, ast.Gt),
    ast.Gt: (ast.GtE, ast.LtE),
    ast.GtE: (ast.Gt, ast.Lt),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
    ast.Is: (ast.IsNot,),
    ast.IsNot: (ast.Is,),
    ast.In: (ast.NotIn,),
    ast.NotIn: (ast.In,),
}
_PAIRS = {ast.Add: ast.Sub, ast.Mult: ast.Div, ast.LShift: ast.RShift, ast.BitAnd: ast.BitOr, ast.And: ast.Or}
OPERATORS = _PAIRS | {other: one for one, other in _PAIRS.items()} | {ast.FloorDiv: ast.Mult}
NAMES = {"min": "max", "max": "min", "any": "all", "all": "any"}
NAMES |= {"info": "warning", "warning": "critical", "critical": "warning"}


class Mutant(NamedTuple):
    path: str
    line: int
    was: str  # whole lines, joined into one
    becomes: str
    span: tuple[int, int]  # in bytes
    replacement: str
    is_statement: bool
    constant: str | None  # the module's constant whose value it changes

    @property
    def key(self):
        """Has no line number, so that edits elsewhere leave it alone."""
        return f"{self.path}\n- {self.was}\n+ {self.becomes}"

    def applied_to(self, source):
        return source[: self.span[0]] + self.replacement.encode() + source[self.span[1] :]


class Place(NamedTuple):
    """Code that a test must run before it can notice a mutant."""

    path: str
    span: tuple[int, int]
    is_statement: bool


def mutants_of(path, source):
    starts = _line_starts(source)
    for statement in ast.parse(source).body:
        if _is_for_types(statement):
            continue
        for node, is_in_function in _walk(statement, False):
            constant = None if is_in_function else _assigned_name(statement)
            for replacement in _replacements(node):
                first, last = starts[node.lineno - 1], starts[node.end_lineno]
                start, end = _span(node, starts)
                was, becomes = source[first:last], source[first:start] + replacement.encode() + source[end:last]
                was, becomes = (" ".join(text.decode().split()) for text in (was, becomes))
                is_statement = isinstance(node, ast.stmt)
                yield Mutant(path, node.lineno, was, becomes, (start, end), replacement, is_statement, constant)


def places_of(mutant, sources):
    """The mutant's own place. A constant is set on import, which every test does, so its uses stand in for it."""
    own = [Place(mutant.path, mutant.span, mutant.is_statement)]
    if not mutant.constant:
        return own
    paths = [mutant.path] if mutant.constant.startswith("_") else sources
    uses = []
    for path in paths:
        if mutant.constant.encode() in sources[path]:
            uses += _uses(mutant.constant, path, sources[path])
    return uses or own


def with_probes(source, probes):
    """The source unchanged in effect, except that reaching a place reports the number that is paired with it."""
    insertions = []
    for number, place in probes:
        start, end = place.span
        probe = f"__import__('tests.mutants.plugin').mutants.plugin.note({number}"
        if place.is_statement:
            insertions.append((start, 0, f"{probe}); "))
        else:
            insertions += [(start, 1, f"{probe}, ("), (end, 1, "))")]
    for at, _, text in sorted(insertions, reverse=True):
        source = source[:at] + text.encode() + source[at:]
    return source


def _uses(name, path, source):
    starts = _line_starts(source)
    for node, _ in _walk(ast.parse(source), False):
        if isinstance(node, ast.Name | ast.JoinedStr) and any(_reads(part, name) for part in ast.walk(node)):
            yield Place(path, _span(node, starts), False)


def _reads(node, name):
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id == name


def _assigned_name(statement):
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def _line_starts(source):
    return [0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]


def _span(node, starts):
    return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset


def _walk(node, is_in_function):
    yield node, is_in_function
    if isinstance(node, ast.JoinedStr):  # before Python 3.12, its parts have no true positions
        return
    for field, value in ast.iter_fields(node):
        is_body = field == "body" and isinstance(node, ast.FunctionDef | ast.Lambda)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns") and not _is_for_types(child):
                yield from _walk(child, is_in_function or is_body)


def _is_for_types(node):
    """A type alias, or the `strict` of a zip."""
    if isinstance(node, ast.Assign) and isinstance(name := node.targets[0], ast.Name):
        return name.id[0].isupper() and not name.id.isupper()
    return isinstance(node, ast.keyword) and node.arg == "strict"


def _replacements(node):
    match node:
        case ast.Compare(ops=ops):
            for at, op in enumerate(ops):
                for other in COMPARISONS[type(op)]:
                    yield _changed(node, ops=[*ops[:at], other(), *ops[at + 1 :]])
        case ast.BoolOp(op=op, values=values):
            yield _changed(node, op=OPERATORS[type(op)]())
            for at in range(len(values)):
                yield _changed(node, values=values[:at] + values[at + 1 :])
        case ast.BinOp(op=op) if type(op) in OPERATORS:
            yield _changed(node, op=OPERATORS[type(op)]())
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            yield _changed(operand)
        case ast.IfExp(body=body, orelse=orelse):
            yield _changed(node, body=orelse, orelse=body)
        case ast.Constant(value=bool(value)):
            yield str(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield str(value + 1)
        case ast.Name(id=name, ctx=ast.Load()) if name in NAMES:
            yield NAMES[name] if name in ("min", "max", "any", "all") else _other_severity(name)
        case ast.Expr(value=ast.Yield() | ast.YieldFrom()):
            yield "yield from ()"
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Raise() | ast.Continue() | ast.Break():
            yield "pass"
        case ast.Return(value=None):
            yield "pass"


def _other_severity(name):
    # The module may not have imported it, and a NameError would be too easy a kill.
    return f"__import__('hostcheck.rules.finding').rules.finding.{NAMES[name]}"


def _changed(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return f"({ast.unparse(changed)})"
