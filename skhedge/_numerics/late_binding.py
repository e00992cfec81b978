"""Refuse functions that were made in a loop and all see its last value.

Python looks a variable up when a function is called. By the time that a list of
lambdas is handed over, the loop's earlier values are gone, and no snapshot can help.
The source code tells which variables the loop changed.
"""

import ast
import linecache
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from skhedge._numerics.variables import usage_of

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.AsyncFor, ast.While, *_COMPREHENSIONS)
_FUNCTIONS = (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef)


class _Loop(NamedTuple):
    """A loop in the source. Places are (line, column)."""

    start: tuple[int, int]
    end: tuple[int, int]
    targets: set[str]  # the variables after `for`
    changed: set[str]  # those, and any that it assigns, assigns into or calls to update
    is_global: bool  # whether the variables that it assigns are the module's
    hands_over: bool  # whether it yields or returns, and so may not have gone on


def check_late_binding(functions: Iterable[Any], role: str) -> None:
    """Raise ValueError if two functions share a variable that their loop changed."""
    first_two: dict[CodeType, list[FunctionType]] = {}
    for function in functions:
        if isinstance(function, FunctionType):
            pair = first_two.setdefault(function.__code__, [])
            if len(pair) < 2 and function not in pair:
                pair.append(function)
    for pair in first_two.values():
        if len(pair) == 2 and (names := _late_bound(*pair)):
            name = min(names)
            raise ValueError(
                f"These {role} functions were made in a loop, and all see only the "
                f"last value of {name!r}. Bind each round's value, as in lambda s, "
                f"{name}={name}: ... (a copy, if it changes in place), or pass a "
                "generator. To repeat one function, write [function] * n."
            )


def _late_bound(first: FunctionType, second: FunctionType) -> set[str]:
    """The variables of two functions of one code that were meant to differ."""
    if first.__globals__ is not second.__globals__:
        return set()
    code = first.__code__
    pairs = zip(code.co_freevars, first.__closure__ or (), second.__closure__ or ())
    cells = {name: cell for name, cell, other in pairs if cell is other}
    values = _globals_of(first)
    for name, cell in cells.items():
        with suppress(ValueError):  # not yet assigned
            values[name] = cell.cell_contents
    shared = {k for k, value in values.items() if not isinstance(value, ModuleType)}
    if not shared:
        return shared
    share_scope = len(cells) == len(code.co_freevars)
    are_same = share_scope and _default_ids(first) == _default_ids(second)
    if (source := _source_loops(code)) is None:  # then any data may have changed
        return {k for k in shared if are_same and not callable(values[k])}

    around, everywhere = source
    if around:
        # A factory within a loop may make many functions in one pass.
        innermost = around[-1:] if share_scope else _finished(around[-1:], code)
        loops = [*innermost, *_finished(around[:-1], code)]
        visible = cells.keys() | usage_of(code).global_names
    else:  # they are from a factory, which any loop may have called
        loops = _finished(everywhere, code) if are_same else []
        visible = set(cells)
    names = set[str]()
    for loop in loops:
        # Functions that differ may well share a table that the loop fills.
        suspects = shared & (loop.changed if are_same else loop.targets)
        names |= suspects if loop.is_global else suspects & visible
    return names


def _default_ids(function: FunctionType) -> list[int]:
    keywords = function.__kwdefaults__ or {}
    return [*map(id, function.__defaults__ or ()), *map(id, keywords.values())]


def _globals_of(function: FunctionType) -> dict[str, Any]:
    """The globals that `function` reads, itself or through others of its module."""
    scope, found, codes = function.__globals__, {}, [function.__code__]
    while codes:
        for name in usage_of(codes.pop()).global_names:
            if name in scope and name not in found:
                value = found[name] = scope[name]
                if isinstance(value, FunctionType) and value.__globals__ is scope:
                    codes.append(value.__code__)
    return found


def _finished(loops: list[_Loop], code: CodeType) -> list[_Loop]:
    """The loops that ran to their end. Any other makes a new list each time."""
    if not loops:
        return []
    lines = [
        line
        for frame, line in traceback.walk_stack(None)
        if frame.f_code.co_filename == code.co_filename
    ]
    return [
        loop
        for loop in loops
        if not loop.hands_over
        and not any(loop.start[0] <= line <= loop.end[0] for line in lines)
    ]


def _source_loops(code: CodeType) -> tuple[list[_Loop], list[_Loop]] | None:
    """The loops around `code`, outermost first, and all in its file, if known."""
    loops = _loops_in("".join(linecache.getlines(code.co_filename)))
    places = [
        (line, column)
        for line, _, column, _ in code.co_positions()
        if line is not None and column is not None
    ]
    if loops is None or not places:
        return None
    place = max(places)  # the first instructions have no place in the body
    return [loop for loop in loops if loop.start <= place < loop.end], loops


@lru_cache(maxsize=16)
def _loops_in(source: str) -> list[_Loop] | None:
    if not source:
        return None
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file was edited since
        return None
    top_level = set(_statements(tree))
    loops = [node for node in ast.walk(tree) if isinstance(node, _LOOPS)]
    return [_loop(node, node in top_level) for node in loops]


def _loop(loop: Any, is_top_level: bool) -> _Loop:
    headers = loop.generators if isinstance(loop, _COMPREHENSIONS) else [loop]
    targets = {
        node.id
        for header in headers
        if not isinstance(header, ast.While)
        for node in ast.walk(header.target)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    changed = {name for node in _statements(loop) if (name := _changed_by(node))}
    start, end = (loop.lineno, loop.col_offset), (loop.end_lineno, loop.end_col_offset)
    is_global = is_top_level and not isinstance(loop, _COMPREHENSIONS)
    hands_over = isinstance(loop, ast.GeneratorExp) or any(
        isinstance(node, ast.Yield | ast.Return) for node in _statements(loop)
    )
    return _Loop(start, end, targets, targets | changed, is_global, hands_over)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes under `node`, but for those in inner scopes."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _FUNCTIONS + _COMPREHENSIONS):
            yield from _statements(child)


def _changed_by(node: ast.AST) -> str | None:
    """The x of ``x = ...``, ``x.a[i] = ...`` or a statement ``x.update(...)``."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
            return name
        case ast.Name(name, ast.Store()):
            return name
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
            return node.id if isinstance(node, ast.Name) else None
    return None
