"""Which variables a function reads, and which of them only as ``data[t]``.

Bytecode changes with each version of Python, so no instruction is named here. Those
that matter are looked up in one-line examples that the running interpreter compiles.
Whatever is not recognised counts as a use of the whole variable, which is always safe.
"""

import dis
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple


class Usage(NamedTuple):
    """What a function, with those defined in it, does with its variables."""

    global_names: frozenset[str]
    indices: dict[str, str]  # for variables that are only ever read as name[index]


def _operations(example: Callable[..., Any]) -> set[tuple[int, int | None]]:
    return {(step.opcode, step.arg) for step in dis.get_instructions(example)}


_SUBSCRIPT = _operations(lambda a, b: a[b]) - _operations(lambda a, b: a + b)
_ATTRIBUTE_OPCODES = {
    step.opcode
    for step in dis.get_instructions(lambda a: (a.attribute, a.method()))
    if step.argval in ("attribute", "method")
}
_GLOBAL_OPCODES = set(dis.hasname) - _ATTRIBUTE_OPCODES
_VARIABLE_OPCODES = _GLOBAL_OPCODES | {*dis.haslocal, *dis.hasfree}


@lru_cache(maxsize=1024)
def usage_of(code: CodeType) -> Usage:
    """Look through the instructions of a function."""
    global_names, assigned = set[str](), set[str]()
    uses: dict[str, set[str | None]] = {}  # the indices of each; None if there is none
    pushed: list[str] = []  # the variables that were read since any other instruction
    for step in dis.get_instructions(code):
        if step.opcode in _VARIABLE_OPCODES:
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            if step.opcode in _GLOBAL_OPCODES:
                global_names.update(names)
            if dis.stack_effect(step.opcode, step.arg) >= len(names):
                pushed += names
                continue
            assigned.update(names)
        elif (step.opcode, step.arg) in _SUBSCRIPT and len(pushed) >= 2:
            uses.setdefault(pushed.pop(-2), set()).add(pushed[-1])
        for name in pushed:
            uses.setdefault(name, set()).add(None)
        pushed = []

    nested = [usage_of(c) for c in code.co_consts if isinstance(c, CodeType)]
    indices = {}
    for name, (index, *others) in uses.items():
        if index and not (others or nested or assigned & {name, index}):
            indices[name] = index
    return Usage(
        frozenset(global_names.union(*(n.global_names for n in nested))), indices
    )
