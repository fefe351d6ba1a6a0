"""Writes what only restates the built-in definitions: `python3 scripts/generate [--check]`.

That is the C++ options and call structs, the PyTorch schemas and output shapes, and the docs' tables of
options. Each stands between two marks in a file that is otherwise written by hand. It also draws the
README's picture from its table.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import chart
import cpp_structs
import option_tables
import python_calls
from definitions import ROOT

# The files; the opening mark, whose words say what to write; the closing mark; and the writer.
PLACES = [
    (
        "runtime/include/tunebook/*.hpp",
        "// clang-format off: scripts/generate writes ",
        "// clang-format on",
        cpp_structs.write,
    ),
    ("runtime/python/tunebook/*.py", "# scripts/generate writes ", "# fmt: on", python_calls.write),
    ("docs/*.md", "<!-- scripts/generate writes the options of ", "<!-- end -->", option_tables.write),
]


def fresh_files() -> Iterator[tuple[Path, str]]:
    for files, opening, closing, write in PLACES:
        marks = re.compile(f"^{re.escape(opening)}([^\n]*)\n(.*?)^{re.escape(closing)}$", re.M | re.S)
        for path in sorted(ROOT.glob(files)):
            text = path.read_text(encoding="utf-8")
            for found in reversed(list(marks.finditer(text))):
                text = text[: found.start(2)] + write(re.findall(r"\w+", found[1])) + text[found.end(2) :]
            yield path, text
    yield ROOT / "docs/speed.svg", chart.draw((ROOT / "README.md").read_text(encoding="utf-8"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args().check
    stale = []
    for path, text in fresh_files():
        if text != path.read_text(encoding="utf-8"):
            stale.append(path.relative_to(ROOT))
            if not check:
                path.write_text(text, encoding="utf-8")
    for path in stale:
        print(f"{path} is stale; run python3 scripts/generate" if check else f"wrote {path}")
    return int(check and bool(stale))


sys.exit(main())
