"""Finds the order in which a module uses its parts, by reading the source of its `forward`."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

# Reading one of these says nothing of when a part runs.
_FACTS = frozenset({"config", "device", "dtype", "shape", "size", "training"})


class Use(NamedTuple):
    """A use of `self.<name>`.

    `loop` stands for the outermost loop around it, and `reads` says that it takes the part's weight or bias.
    """

    name: str
    runs: bool = False
    loop: ast.AST | None = None
    reads: bool = False


def running_order(cls: type, declared: Sequence[str]) -> list[Use]:
    """Each declared part once, at its first call, or at its first use if it is never seen to be called.

    A part that `forward` does not use follows the one that was declared before it.
    """
    uses = [use for use in _uses(cls) if use.name in declared]
    called = {use.name for use in uses if use.runs}
    first: dict[str, Use] = {}
    for use in uses:
        if use.runs or use.name not in called:
            first.setdefault(use.name, use)
    order = list(first)
    for index, name in enumerate(declared):
        if name not in first:
            order.insert(order.index(declared[index - 1]) + 1 if index else 0, name)
    read = {use.name for use in uses if use.reads}
    return [first.get(name, Use(name))._replace(reads=name in read) for name in order]


@functools.lru_cache(maxsize=256)
def _uses(cls: type) -> tuple[Use, ...]:
    return tuple(_Reader(cls).method("forward", cls.__mro__, None))


class _Reader:
    """Walks methods in the order in which Python evaluates them, and enters each that they call once."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.entered: set[tuple[type, str]] = set()

    def method(
        self, name: str, classes: Sequence[type], loop: ast.AST | None
    ) -> Iterator[Use]:
        owner = next((it for it in classes if name in vars(it)), None)
        if owner is None or (owner, name) in self.entered:
            return
        self.entered.add((owner, name))
        for statement in _body(vars(owner)[name]):
            yield from self.walk(statement, owner, loop, False)

    def walk(
        self, node: ast.AST, owner: type, loop: ast.AST | None, runs: bool
    ) -> Iterator[Use]:
        """`runs` says that the node's value is called or looped over."""
        steps: list[tuple[ast.AST, bool]]
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                yield Use(name, runs, loop)
                yield from self.method(name, self.cls.__mro__, loop)
                return
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr=name):
                later = self.cls.__mro__[self.cls.__mro__.index(owner) + 1 :]
                yield from self.method(name, later, loop)
                return
            case ast.Attribute(value=ast.Attribute(), attr=name) if name in _FACTS:
                return
            case ast.Attribute(
                value=ast.Attribute(value=ast.Name(id="self"), attr=name),
                attr="weight" | "bias",
            ):
                yield Use(name, True, loop, reads=True)
                return
            case ast.Call(func=ast.Name(id="len" | "isinstance" | "hasattr")):
                return
            case ast.Attribute(value=value, attr=name):
                steps = [(value, runs and name in ("forward", "__call__"))]
            case ast.Subscript(value=value, slice=index):
                steps = [(index, False), (value, runs or loop is not None)]
            case ast.Call(func=function, args=arguments, keywords=keywords):
                # `enumerate(self.layers)` is looped over if its result is.
                steps = [(it, runs) for it in (*arguments, *keywords)]
                steps.append((function, True))
            case ast.For(target=target, iter=items, body=body):
                loop = loop or node
                steps = [
                    (items, _is_called(target, node)),
                    *((it, False) for it in body),
                ]
            case ast.comprehension(iter=items):
                steps = [(items, True)]
            case _:
                steps = [(it, False) for it in ast.iter_child_nodes(node)]
        for child, child_runs in steps:
            yield from self.walk(child, owner, loop, child_runs)


def _is_called(target: ast.expr, loop: ast.For) -> bool:
    """Whether a loop calls its elements. One that only adjusts them says nothing of when they run."""
    names = {it.id for it in ast.walk(target) if isinstance(it, ast.Name)}
    called = (it.func for it in ast.walk(loop) if isinstance(it, ast.Call))
    return any(isinstance(it, ast.Name) and it.id in names for it in called)


def _body(function: Any) -> list[ast.stmt]:
    """The statements of a method, under its decorators. One with no source to read has none."""
    if not inspect.isfunction(function):
        return []
    try:
        # A block keeps the method's indent valid, even where a string in it is indented less.
        source = inspect.getsource(function)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):
        return []
    found = (it for it in ast.walk(tree) if isinstance(it, ast.FunctionDef))
    return next((it.body for it in found), [])
