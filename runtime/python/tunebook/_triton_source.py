"""A Triton function as a file of its own, so that compile workers need not import the program around it."""

import ast
import inspect
import types
from typing import Any

from tunebook._errors import ArgumentError


def unwrap(kernel: Any) -> tuple[Any, dict[str, list[Any]]]:
    """Give the @triton.jit function, and the values that the configs of a @triton.autotune around it have."""
    values: dict[str, list[Any]] = {}
    function = kernel
    while not hasattr(function, "params"):
        for config in getattr(function, "configs", ()):
            for key, value in config.all_kwargs().items():
                values[key] = [*dict.fromkeys([*values.get(key, ()), value])]
        if not hasattr(function, "fn"):
            raise ArgumentError(
                f"tune_kernel: a {type(kernel).__name__} is neither source nor a @triton.jit function"
            )
        function = function.fn
    return function, values


def standalone(kernel: Any) -> str:
    statements = {"triton": "import triton", "tl": "import triton.language as tl"}
    _define(kernel.__name__, kernel, statements, {})
    return "\n".join(statements.values()) + "\n"


def _define(name: str, value: Any, statements: dict[str, str], known: dict[str, Any]) -> None:
    if name in known:
        if known[name] is not value and repr(known[name]) != repr(value):
            raise ArgumentError(
                f"tune_kernel: the kernel and its helpers mean two things by {name}; rename one"
            )
        return
    known[name] = value
    home = str(getattr(value, "__module__", ""))
    if isinstance(value, types.ModuleType):
        statements[name] = f"import {value.__name__} as {name}"
    elif home.split(".")[0] == "triton" and hasattr(value, "__name__"):
        statements[name] = f"from {home} import {value.__name__} as {name}"
    elif not hasattr(value, "raw_src"):
        statements[name] = f"{name} = {_literal(name, value)}"
    elif name != value.__name__:
        _define(value.__name__, value, statements, known)
        statements[name] = f"{name} = {value.__name__}"
    else:
        nodes = list(ast.walk(ast.parse(value.src)))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        own = {node.arg for node in nodes if isinstance(node, ast.arg)}
        own |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        scope = value.__globals__ | inspect.getclosurevars(value.fn).nonlocals
        for used in sorted({node.id for node in names} & scope.keys() - own):
            _define(used, scope[used], statements, known)
        statements[name] = f"\n\n@{_decorator(value)}\n{value.src}"


def _decorator(function: Any) -> str:
    if not hasattr(function, "params"):
        return "triton.constexpr_function"
    options = {
        key: getattr(function, key, None)
        for key in ("do_not_specialize", "do_not_specialize_on_alignment", "noinline")
    }
    return f"triton.jit({', '.join(f'{key}={value!r}' for key, value in options.items() if value)})"


def _literal(name: str, value: Any) -> str:
    kind = type(value)
    if kind.__module__.startswith("triton") and kind.__name__ == "constexpr":
        return f"tl.constexpr({_literal(name, value.value)})"
    if isinstance(value, float):
        return f"float('{value}')"
    if (
        value is None
        or kind in (bool, int, str)
        or (kind.__module__.startswith("triton") and kind.__name__ == "dtype")
    ):
        return repr(value)
    raise ArgumentError(
        f"tune_kernel: the kernel uses {name}, a {kind.__name__}; name its file in a definition instead"
    )
