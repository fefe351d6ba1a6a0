"""The CUDA or ROCm that came with PyTorch, found without importing it."""

import os
import re
import sys
from pathlib import Path


def _find(*patterns: str) -> list[Path]:
    entries = [Path(entry) for entry in sys.path if os.path.isabs(entry)]
    return [found for entry in entries for pattern in patterns for found in sorted(entry.glob(pattern))]


def _torch_built_with(toolkit: str) -> str:
    """Give the major version of "cuda" or "hip", or nothing."""
    text = "".join(file.read_text() for file in _find("torch/version.py")[:1])
    found = re.search(rf"^{toolkit}\b.*= ['\"](\d+)", text, re.MULTILINE)
    return found[1] if found else ""


def device_name(name: str) -> str:
    """Give our name for a device: PyTorch for ROCm calls AMD's GPUs "cuda"."""
    if not str(name).startswith("cuda"):
        return name
    hip = sys.modules["torch"].version.hip if "torch" in sys.modules else _torch_built_with("hip")
    return "hip" + str(name).removeprefix("cuda") if hip else name


def environment() -> dict[str, str]:
    """Give the variables under which `tune` needs no toolkit, and races the library that PyTorch runs."""
    major = _torch_built_with("cuda") or "*"
    nvidia = _find(f"nvidia/*/lib/libnvrtc.so.{major}", f"nvidia/*/lib/libcublasLt.so.{major}")
    amd = _find(
        "torch/lib/libamdhip64.so*",
        "_rocm_sdk_core/lib/libamdhip64.so*",
        "_rocm_sdk_libraries*/lib/lib*blas*.so*",
    )

    def folders(files: list[Path], first: str = "") -> str:
        return os.pathsep.join(dict.fromkeys(filter(None, [first, *(str(file.parent) for file in files)])))

    variables = {
        "TUNEBOOK_LIBRARY_PATH": folders(nvidia + amd),
        "TUNEBOOK_PYTHON": sys.executable,
        **os.environ,
    }
    if nvidia:  # NVRTC loads a part of itself by name
        variables["LD_LIBRARY_PATH"] = folders(nvidia, os.environ.get("LD_LIBRARY_PATH", ""))
    return variables
