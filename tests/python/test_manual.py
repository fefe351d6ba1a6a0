"""The guide to Python, followed with the installed package."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_commands_of_the_guide_work():
    follow = [sys.executable, ROOT / "tests/docs/run_page.py", ROOT / "docs/python.md", sys.prefix]
    assert subprocess.run(follow, check=False).returncode == 0
