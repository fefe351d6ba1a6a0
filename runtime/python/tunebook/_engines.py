"""What `tune` needs Python for: fetching a config from the hub, and timing an engine's own kernels."""

import contextlib
import importlib
import importlib.util
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tunebook import _wheels
from tunebook._errors import ArgumentError

NAMES = ("vllm", "transformers")

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_ENDINGS = (".json", ".csv", ".tsv", ".txt", ".log", ".yaml", ".yml", ".db", ".gz")


def value_of(flag: str, words: Sequence[str]) -> str | None:
    values = [after for word, after in itertools.pairwise(words) if word == flag]
    values += [word.removeprefix(f"{flag}=") for word in words if word.startswith(f"{flag}=")]
    return values[-1] if values else None


def with_hub_models(words: Sequence[str]) -> list[str]:
    """Replace each hub id among the shape files with the folder of that model's config."""
    is_for_engine = value_of("--for", words) is not None
    result = []
    takes_shapes = False
    for place, word in enumerate(words):
        prefix, name = (
            ("--shapes=", word.removeprefix("--shapes=")) if word.startswith("--shapes=") else ("", word)
        )
        is_id = (
            _HUB_ID.fullmatch(name) and ("/" in name or is_for_engine) and not name.endswith(_FILE_ENDINGS)
        )
        if (prefix or takes_shapes) and is_id and not os.path.exists(name):
            word = prefix + _download(name)
        if word.startswith("-") or place == 0:
            takes_shapes = word == "--shapes" or (place == 0 and word == "shapes")
        result.append(word)
    return result


def _download(model: str) -> str:
    try:
        hub = importlib.import_module("huggingface_hub")
        return str(hub.snapshot_download(model, allow_patterns=["config.json", "*quant*config.json"]))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ArgumentError(
            f"{model}: is no file or folder, and no model could be fetched: {cause}"
        ) from None


def tune_and_race(command: Sequence[str], engine: str) -> int:
    """Run `tune`, then time the engine, and give the exit status."""
    with subprocess.Popen(command, env=_wheels.environment()) as process:
        stops = (signal.SIGINT, signal.SIGTERM)
        before = [signal.signal(number, lambda number, _: process.terminate()) for number in stops]
        if value_of("--device", command) != "cpu":
            with contextlib.suppress(Exception), contextlib.redirect_stdout(sys.stderr):  # `race` reports it
                importlib.import_module(f"tunebook.{engine}.peers")  # which takes long, so it overlaps
        status = process.wait()
    for number, handler in zip(stops, before, strict=True):
        signal.signal(number, handler)
    if status == 0:
        race(command[0], value_of("--db", command) or "tunebook.db", engine)
    return status if status >= 0 else 128 - status


def race(program: str, database: str, engine: str) -> None:
    """Time the engine's kernels against those of the GPU's winners that have not met them, and store that."""
    shown = subprocess.run([program, "show", "--json", "--", database], capture_output=True, check=True)
    others = tuple(f"{each}/" for each in NAMES if each != engine)
    winners = [
        each
        for each in json.loads(shown.stdout)
        if each["us"]
        and each["target"].startswith(("sm_", "gfx"))
        and not (each["name"] or "").startswith(others)
    ]
    if not winners:
        return
    if importlib.util.find_spec(engine) is None:
        print(
            f"{engine} is not installed, so its kernels were not timed. "
            "Until they are, its plug-in takes only what beat the vendor's library.",
            file=sys.stderr,
        )
        return
    try:
        with contextlib.redirect_stdout(sys.stderr):
            name = f"{engine} {importlib.import_module(engine).__version__}"
            rows = time_peers(database, engine, [each for each in winners if each.get("engine") != name])
    except Exception as error:
        print(f"The kernels of {engine} could not be timed: {error!r}", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "speeds.json").write_text(json.dumps(rows))
        subprocess.run(
            [program, "baseline", "--engine", name, "--", database, f"{folder}/speeds.json"], check=False
        )


def time_peers(database: str, engine: str, winners: Sequence[Any]) -> list[dict[str, Any]]:
    linear, engines = (importlib.import_module(f"tunebook.{name}") for name in ("_linear", "engines"))
    before = linear.serving
    linear.use(database, only_if_faster=False)
    try:
        with importlib.import_module(f"tunebook.{engine}.peers").peers() as peers:
            rows: list[dict[str, Any]] = engines.race(winners, peers)
    finally:
        vars(linear)["serving"] = before
    return rows
