"""Follows a page of the manual in an empty folder: run_page.py PAGE BUILD_FOLDER.

A code block with a file name after its language is saved. In a `console` block, a line after `$ ` is run,
and the lines below it must be in its output, where … stands for any text. It must succeed, or say
`# exits with N`. Other blocks are fragments or need a GPU; check_manual.py reads those.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SKIPPED = 77  # a page that compiles for AMD, on a machine without a recent hipRTC
KEEP_EXPORTS = "[[ ! -e .exports ]] || source .exports; trap 'export -p >.exports' EXIT\n"


def check_command(command: str, expected: list[str], folder: Path, environment: dict[str, str]) -> None:
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", KEEP_EXPORTS + command],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=False,
    )
    print(f"$ {command}\n{done.stdout}", end="", flush=True)
    lacks_hiprtc = done.returncode != 0 and "ROCM_PATH" in done.stdout and command.startswith("tune compile")
    if lacks_hiprtc and "TUNEBOOK_REQUIRE_COMPILERS" not in environment:
        sys.exit(SKIPPED)
    status = re.search(r"# exits with (\d+)$", command)
    if done.returncode != (int(status[1]) if status else 0):
        sys.exit(f"It exited with {done.returncode}.")
    for line in expected:
        if not re.search(".*".join(map(re.escape, line.split("…"))), done.stdout):
            sys.exit(f"Its output lacks: {line}")


def follow(page: str, folder: Path, environment: dict[str, str]) -> int:
    """Returns the number of commands run."""
    commands = 0
    for language, name, body in re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if name:
            (folder / name).write_text(body, encoding="utf-8")
            continue
        if language != "console":
            continue
        for step in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
            command, *expected = step.splitlines()
            check_command(command, expected, folder, environment)
            commands += 1
    return commands


def main() -> None:
    page, build = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as checkout:
        Path(checkout, "build").symlink_to(build)
        Path(checkout, "runtime").symlink_to(ROOT / "runtime")
        path = f"{build / 'bin'}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "TUNEBOOK": checkout, "PATH": path}
        if follow(page.read_text(encoding="utf-8"), Path(folder), environment) == 0:
            sys.exit(f"{page} has no commands.")


if __name__ == "__main__":
    main()
