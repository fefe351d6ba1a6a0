"""PyTorch's wheels, laid out as pip leaves them."""

import sys
import types

import pytest

from tunebook import _wheels


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(version, *files):
        for name in ("torch/version.py", *files):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(version)
        monkeypatch.setattr(sys, "path", [str(tmp_path)])
        monkeypatch.delitem(sys.modules, "torch", raising=False)
        monkeypatch.delenv("TUNEBOOK_LIBRARY_PATH", raising=False)
        return _wheels.environment()["TUNEBOOK_LIBRARY_PATH"].replace(f"{tmp_path}/", "")

    return install


ROCM = "cuda: Optional[str] = None\nhip: Optional[str] = '7.0.51831'\n"
CUDA = "cuda: Optional[str] = '12.8'\nhip: Optional[str] = None\n"


def test_rocm_inside_pytorch_is_found_and_cuda_then_means_hip(install):
    assert install(ROCM, "torch/lib/libamdhip64.so") == "torch/lib"
    assert [_wheels.device_name(name) for name in ("cuda:1", "cuda", "cpu")] == ["hip:1", "hip", "cpu"]


def test_rocm_in_packages_of_its_own_is_found(install):
    files = "_rocm_sdk_core/lib/libamdhip64.so.7", "_rocm_sdk_libraries_gfx94X_dcgpu/lib/libhipblaslt.so.1"
    assert install(ROCM, *files) == "_rocm_sdk_core/lib:_rocm_sdk_libraries_gfx94X_dcgpu/lib"


def test_of_two_cuda_versions_pytorchs_own_is_taken(install, monkeypatch):
    files = "nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
    assert install(CUDA, *files) == "nvidia/cuda_nvrtc/lib"
    assert _wheels.device_name("cuda:0") == "cuda:0"
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(version=types.SimpleNamespace(hip="6.3")))
    assert _wheels.device_name("cuda:0") == "hip:0"
