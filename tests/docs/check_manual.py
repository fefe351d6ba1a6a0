"""Checks what run_page.py cannot run: check_manual.py TUNE.

Every link must lead to a file and a heading, every page must be in the README's index, and every `tune`
command in an `sh` block must use flags that the program has.
"""

import functools
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```(\w+)[^\n]*\n(.*?)^```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--?[a-z][\w-]*")


def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"the link {link} leads nowhere"


@functools.cache
def help_of(*command: str) -> str:
    return subprocess.run([*command, "--help"], capture_output=True, encoding="utf-8", check=False).stdout


def unknown_flags(page: Path, tune: str) -> Iterator[str]:
    for language, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language != "sh":
            continue
        for command, words in re.findall(r"(?<![\w-])tune ([a-z]*)([^\n#|&]*)", re.sub(r"#.*", "", body)):
            known = FLAG.findall(help_of(tune, *command.split()))
            if not known:
                yield f"tune has no command {command}"
            yield from (f"tune {command} has no {flag}" for flag in FLAG.findall(words) if flag not in known)


def main() -> None:
    (tune,) = sys.argv[1:]
    manual = sorted(ROOT.glob("docs/*.md"))
    index = prose(ROOT / "README.md")
    faults = [f"README.md: does not list {page.name}" for page in manual if f"docs/{page.name}" not in index]
    for page in [*sorted(ROOT.glob("*.md")), *manual]:
        faults += [f"{page.name}: {fault}" for fault in (*broken_links(page), *unknown_flags(page, tune))]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
