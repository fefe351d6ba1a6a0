"""The guides that run Python, followed with the installed package."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["python.md", "own_kernels.md"])
def test_the_commands_of_the_guide_work(page):
    follow = [sys.executable, ROOT / "tests/docs/run_page.py", ROOT / "docs" / page, sys.prefix]
    assert subprocess.run(follow, check=False).returncode == 0
