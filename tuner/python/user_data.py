"""Calls a user's functions for test data and the reference. tuner/trial/user_data.cpp is the other end."""

import functools
import inspect
import os
import runpy
import sys
from collections.abc import Mapping
from typing import Any

try:
    import numpy as np
except ImportError:
    sys.exit(f"NumPy is not installed for {sys.executable}; install it, or set TUNEBOOK_PYTHON")

TYPES = {
    "f16": "float16", "f32": "float32", "f64": "float64", "i8": "int8", "i32": "int32", "i64": "int64",
    "u8": "uint8", "u32": "uint32", "u64": "uint64", "bool": "bool",
}  # fmt: skip


@functools.cache
def load(path: str) -> dict[str, Any]:
    sys.path.insert(0, os.path.dirname(path))
    return runpy.run_path(path, run_name="tunebook_user")


def call(name: str, values: dict[str, Any]) -> Any:
    """Pass the values that the function has parameters for."""
    path, _, word = name.rpartition(":")
    function = load(path).get(word)
    if not callable(function):
        raise ValueError(f"{path}: has no function {word}")
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return function(**values)
    for each in parameters.values():
        if each.name not in values and each.default is each.empty:
            raise ValueError(f"{name}: takes {each.name}, which is none of {', '.join(values)}")
    return function(**{key: value for key, value in values.items() if key in parameters})


def as_bytes(value: Any, wanted: dict[str, Any], name: str) -> Any:
    if hasattr(value, "detach"):  # PyTorch's, of whose floats NumPy knows only some
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    array = np.asarray(value)
    if array.dtype == object:
        raise ValueError(f"{name}: gives {type(value).__name__} for {wanted['name']}, and not an array")
    if [size for size in array.shape if size != 1] != [size for size in wanted["shape"] if size != 1]:
        raise ValueError(
            f"{name}: gives the shape {list(array.shape)} for {wanted['name']}, which has {wanted['shape']}"
        )
    return np.ascontiguousarray(array, TYPES[wanted["type"]]).reshape(-1).view("uint8").data


def answer(request: dict[str, Any], blobs: list[bytearray]) -> tuple[None, list[Any]]:
    values, name, wanted = request["values"], request["function"], request["wanted"]
    for tensor, blob in zip(request["tensors"], blobs, strict=True):
        values[tensor["name"]] = np.frombuffer(blob, TYPES[tensor["type"]]).reshape(tensor["shape"])
    results = call(name, values)
    if isinstance(results, Mapping):
        results = [results.get(each["name"]) for each in wanted]
    elif len(wanted) == 1 and not isinstance(results, tuple):
        results = [results]
    if not isinstance(results, list | tuple) or len(results) != len(wanted):
        raise ValueError(
            f"{name}: must give {', '.join(each['name'] for each in wanted)}, as a tuple or a dict"
        )
    return None, [as_bytes(value, each, name) for value, each in zip(results, wanted, strict=True)]
