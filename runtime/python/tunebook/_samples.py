"""Lets the tuner's workers ask this process for test data and for the reference, which may be any callable.

The definition names functions of `caller.py`, and each passes its call on through a socket beside that file.
Only this user can enter their folder.
"""

import contextlib
import hashlib
import importlib
import inspect
import math
import pickle
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunebook import _frameworks

_CALLER = """
import os, pickle, socket

def ask(question, /, **values):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rwb") as stream:
        connection.connect(os.path.join(os.path.dirname(__file__), "socket"))
        pickle.dump((question, values), stream, protocol=5)
        stream.flush()
        failure, answer = pickle.load(stream)
    if failure:
        raise RuntimeError(failure)
    return answer

def asking(question):
    return lambda **values: ask(question, **values)

reference = asking(None)
"""


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__") and hasattr(value, "shape")


def _to_numpy(value: Any) -> Any:
    """Give it on the host, as float32 if NumPy lacks its type."""
    if isinstance(value, Mapping):
        return {key: _to_numpy(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_to_numpy, value))
    is_exotic = _frameworks.type_name(getattr(value, "dtype", "")) in ("bf16", "e4m3fn", "e4m3fnuz", "e5m2")
    if _frameworks.is_torch(value):
        return (value.float() if is_exotic else value).detach().cpu().numpy()
    value = value.get() if hasattr(value, "get") else value  # CuPy's
    return value.astype("float32") if is_exotic else value


def _like(sample: Any, array: Any) -> Any:
    if _frameworks.is_torch(sample):
        return sys.modules["torch"].from_numpy(array).to(sample.device).to(sample.dtype)
    return (sys.modules["cupy"].asarray(array) if hasattr(sample, "get") else array).astype(sample.dtype)


class Samples(contextlib.AbstractContextManager["Samples"]):
    def __init__(
        self,
        folder: Path,
        samples: Sequence[Mapping[str, Any]],
        sizes: Sequence[Mapping[str, int]],
        definition: Mapping[str, Any],
        reference: Callable[..., Any] | None,
    ) -> None:
        self.failure: Exception | None = None  # the first that the reference raised
        self._samples, self._sizes, self._reference = samples, sizes, reference
        self._inputs = [each["name"] for each in definition["args"] if "fill" in each or "default" in each]
        self._on_host: dict[tuple[int, str], Any] = {}
        text = _CALLER + "".join(f"fill_{key} = asking({key!r})\n" for key in self._inputs)
        with contextlib.suppress(OSError, TypeError):  # so that a database knows when it has changed
            text += f"# {hashlib.sha256(inspect.getsource(reference).encode()).hexdigest()}\n"  # type: ignore[arg-type]
        (folder / "caller.py").write_text(text)
        answer = self._answer

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # the worker was ended
                    pickle.dump(answer(*pickle.load(self.rfile)), self.wfile, protocol=5)

        self._server = socketserver.UnixStreamServer(str(folder / "socket"), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, tensor: str | None, values: dict[str, Any]) -> tuple[str, Any]:
        try:
            return "", self._expect(values) if tensor is None else self._fill(tensor, values)
        except Exception as error:
            self.failure = self.failure or error
            return f"the reference raises {type(error).__name__}: {error}", None

    def _fill(self, key: str, values: Mapping[str, Any]) -> Any:
        """Give a shape's own sample. The check's other shapes repeat the first one's values."""
        index = next((i for i, sizes in enumerate(self._sizes) if sizes.items() <= values.items()), 0)
        if (index, key) not in self._on_host:
            self._on_host[index, key] = _to_numpy(self._samples[index][key]).reshape(-1)
        flat, shape = self._on_host[index, key], values["shape"]
        count = math.prod(shape)
        return (
            flat[:count].reshape(shape)
            if count <= flat.size
            else importlib.import_module("numpy").resize(flat, shape)
        )

    def _expect(self, values: dict[str, Any]) -> Any:
        """Pass arguments and dims by name, or else the inputs in order, where the names are other ones."""
        assert self._reference is not None
        sample = self._samples[0]
        values |= {key: _like(sample[key], values[key]) for key in self._inputs if is_tensor(sample[key])}
        values = {key: each for key, each in sample.items() if type(each) in (int, bool)} | values
        try:
            parameters = list(inspect.signature(self._reference).parameters.values())
        except ValueError:  # it is built in
            parameters = []
        if parameters and all(each.name in values or each.default is not each.empty for each in parameters):
            named = {each.name: values[each.name] for each in parameters if each.name in values}
            if named:
                return _to_numpy(self._reference(**named))
        return _to_numpy(self._reference(*(values[key] for key in self._inputs)))
