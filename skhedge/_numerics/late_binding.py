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


def check_late_binding(functions: Iterable[Any], role: str) -> None:
    """Raise ValueError if two functions share a variable that their loop changed."""
    by_code: dict[CodeType, tuple[FunctionType, FunctionType]] = {}
    for function in functions:
        if isinstance(function, FunctionType):
            first, last = by_code.get(function.__code__, (function, function))
            by_code[function.__code__] = first, last if function is first else function
    for first, last in by_code.values():
        if first is not last and (names := _late_bound(first, last)):
            name = min(names)
            raise ValueError(
                f"These {role} functions were made in a loop, and all see only the "
                f"last value of {name!r}. Bind each round's value, as in lambda s, "
                f"{name}={name}: ... (a copy, if it changes in place), or pass a "
                "generator. To repeat one function, write [function] * n."
            )


def _late_bound(first: FunctionType, last: FunctionType) -> set[str]:
    """The variables of two functions of one code that were meant to differ."""
    if first.__globals__ is not last.__globals__:
        return set()
    code = first.__code__
    cells = zip(code.co_freevars, first.__closure__ or (), last.__closure__ or ())
    shared_cells = {name: cell for name, cell, other in cells if cell is other}
    shared = _globals_of(first)
    for name, cell in shared_cells.items():
        with suppress(ValueError):  # not yet assigned
            shared[name] = cell.cell_contents
    names = {k for k, value in shared.items() if not isinstance(value, ModuleType)}
    if not names:
        return names
    are_same = len(shared_cells) == len(code.co_freevars) and (
        _default_ids(first) == _default_ids(last)
    )
    if (source := _source_loops(code)) is None:  # then any data may have changed
        return {k for k in names if are_same and not callable(shared[k])}
    around, others = source
    if are_same:  # with no loop around them, they are from a factory that a loop calls
        loops = around[-1:] + _finished(around[:-1] if around else others, code)
        return {name for loop in loops for name in names & loop.changed}
    loops = around[-1:] + _finished(around[:-1], code)
    return {name for loop in loops for name in names & loop.targets}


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
    """The loops that this call is not in. Any other makes a new list each time."""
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
        if not any(loop.start[0] <= line <= loop.end[0] for line in lines)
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
    return [_loop(node) for node in ast.walk(tree) if isinstance(node, _LOOPS)]


def _loop(loop: Any) -> _Loop:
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
    return _Loop(start, end, targets, targets | changed)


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
