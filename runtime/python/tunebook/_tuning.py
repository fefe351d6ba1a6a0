"""The `tune` program that the package carries: as a command, and as a function."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tunebook import _engines, _frameworks, _native, _wheels
from tunebook._errors import ArgumentError, Error

_PROGRAM = Path(_native.__file__).with_name("bin") / "tune"
_BAD_INPUT, _INTERRUPTED = 2, 130

_File = str | os.PathLike[str]


def main() -> NoReturn:
    """Become the program, with what needs Python: models on the hub, and an engine's kernels."""
    words = sys.argv[1:]
    engine = _engines.value_of("--for", words)
    try:
        words = _engines.with_hub_models(words)
        if engine in _engines.NAMES and words[0].startswith("-") and not {"--dry-run", "--help"} & set(words):
            sys.exit(_engines.tune_and_race([str(_PROGRAM), *words], engine))
    except ArgumentError as error:
        print(f"tune: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    os.execve(_PROGRAM, [str(_PROGRAM), *words], _wheels.environment())


def tune(
    op: _File | None,
    shapes: _File | Iterable[_File | Mapping[str, Any]],
    *,
    db: _File = "tunebook.db",
    device: str | None = None,
    budget: str | None = None,
    evals: int | None = None,
    strategy: str | None = None,
    timeout: str | None = None,
    seed: int | None = None,
    tp: int | None = None,
    tokens: Sequence[int] | None = None,
    engine: str | None = None,
    block_size: int | None = None,
    no_pretuned: bool = False,
    no_library: bool = False,
    allow_nondeterministic: bool = False,
    require_complete: bool = False,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Run `tune` with these flags, and give the winners as `tune show --json` does.

    `op` is a name, a definition's path, or None if the shapes name their own. `shapes` is whatever --shapes
    takes, or a list of such files and of a shape file's objects. `engine` is --for.
    """
    with tempfile.TemporaryDirectory() as folder:
        sources = [shapes] if isinstance(shapes, str | os.PathLike | Mapping) else list(shapes)
        files = [each for each in sources if isinstance(each, str | os.PathLike)]
        objects = [each for each in sources if not isinstance(each, str | os.PathLike)]
        if objects or not files:
            files.append(Path(folder, "shapes.json"))
            Path(files[-1]).write_text(json.dumps(objects, default=_as_json))
        flags = {
            "op": op and os.fspath(op),
            "db": os.fspath(db),
            "device": device and _wheels.device_name(device),
            "budget": budget,
            "evals": evals,
            "strategy": strategy,
            "timeout": timeout,
            "seed": seed,
            "tp": tp,
            "for": engine,
            "block-size": block_size,
            "tokens": None if tokens is None else ",".join(map(str, tokens)),
        }
        given = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        given += [f"--shapes={os.fspath(each)}" for each in files]
        given += ["--no-pretuned"] * no_pretuned + ["--require-complete"] * require_complete
        given += ["--allow-nondeterministic"] * allow_nondeterministic + ["--no-library"] * no_library
        with Path(folder, "winners.json").open("w+") as winners:
            _run([str(_PROGRAM), "--json", *_engines.with_hub_models(given)], winners.fileno(), quiet)
            winners.seek(0)
            found: list[dict[str, Any]] = json.load(winners)
    if engine:
        _engines.race(str(_PROGRAM), os.fspath(db), engine)
    return found


def _as_json(value: Any) -> object:
    """Spell NumPy's numbers, ranges and dtypes as a shape file does."""
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else _frameworks.type_name(value)


def _run(command: list[str], output: int, quiet: bool) -> None:
    notes: list[str] = []
    with subprocess.Popen(
        command, stdout=output, stderr=subprocess.PIPE, env=_wheels.environment(), errors="replace"
    ) as process:
        try:
            for line in process.stderr or ():
                notes = [*notes[-4:], line]
                if not quiet:
                    sys.stderr.write(line)
        except KeyboardInterrupt:  # a notebook interrupts only Python
            process.terminate()
            process.communicate()
            raise
    if process.returncode == _INTERRUPTED:
        raise KeyboardInterrupt
    if process.returncode != 0:
        kind = ArgumentError if process.returncode == _BAD_INPUT else Error
        raise kind("".join(notes).strip() or f"tune ended with status {process.returncode}")
