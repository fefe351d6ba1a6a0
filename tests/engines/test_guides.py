"""The `sh` blocks of the README and the guides, run briefly on the CPU. tests/docs runs the other blocks.

A small model lies in a folder with the name of the guides' model, so that nothing is downloaded.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import requests
import small_models
import tokenizers
import transformers
from serve import ENVIRONMENT

ROOT = Path(__file__).parents[2]
MODEL = "Qwen/Qwen3-8B"
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN_BY_OTHER_STAGES = ("scripts/", "pip install .", "micromamba create", "export ")
NEED_SLURM_OR_AMD = ("#", "srun ", "ln -s ~/aiter", "tune --op runtime/examples/aiter_gemm.json")
VARIABLES = ENVIRONMENT | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "TORCHDYNAMO_DISABLE": "1",
}


def commands(page):
    blocks = [body for language, _, body in BLOCK.findall(page.read_text()) if language == "sh"]
    lines = [re.sub(r" +#.*", "", line) for body in blocks for line in body.splitlines()]
    return [line for line in lines if not line.startswith(RUN_BY_OTHER_STAGES + NEED_SLURM_OR_AMD)]


def pages():
    readme = ROOT / "README.md"
    table = readme.read_text().split("| guides |")[1].split("\n\n")[0]
    guides = [ROOT / link for link in re.findall(r"\]\((docs/\w+\.md)\)", table)]
    return [page for page in (readme, *guides) if commands(page)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in (VARIABLES | {"VLLM_CACHE_ROOT": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    Path(MODEL).parent.mkdir()
    small_models.write(Path(MODEL), "qwen3", "bf16")
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(small_models.SIZES["vocab_size"])}, "w3")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(MODEL)
    return tmp_path


def run(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout + done.stderr


def tune(command):
    if "config.json" in command:
        transformers.LlamaConfig(
            hidden_size=1024, num_attention_heads=8, intermediate_size=1024
        ).save_pretrained(".")
    if MODEL in command or "config.json" in command:
        command += " --tokens 1,32" + " --block-size 128" * ("--for vllm" in command)  # the CPU backend's
    if "llama70b.json" in command:
        command = re.sub(r" --budget \w+|$", " --budget 5s", command, count=1)
    else:
        command += " --evals 1 --require-complete"
    assert re.search(r"new trials? \(0 failed\)", run(command))


def serve(command):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command += f" --host 127.0.0.1 --port {port} --enforce-eager"
    command += " --kv-cache-memory-bytes 16M --gpu-memory-utilization 0.05"
    client, log = requests.Session(), Path("server.log")
    client.trust_env = False  # no proxy
    request = {"prompt": "w5 w6 w7", "max_tokens": 4, "ignore_eos": True}
    with log.open("w") as output:
        server = subprocess.Popen(command, shell=True, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline, reply = time.monotonic() + 900, None
        while reply is None:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-6000:]
            time.sleep(1)
            with contextlib.suppress(requests.ConnectionError):
                reply = client.post(f"http://127.0.0.1:{port}/v1/completions", json=request, timeout=300)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert reply.json()["usage"]["completion_tokens"] == 4
    ranks = 2 if "--tensor-parallel-size 2" in command else 1
    assert re.findall(r"Tunebook took linear .*, and left (.*)", log.read_text()) == ["nothing"] * ranks


def generate(command):
    """Without a GPU nothing beats Transformers, so only a recording takes the layers."""
    output = run(command)
    assert re.search(r"(w\d+ ){8}", output)
    assert ("left nothing" if "TUNEBOOK_RECORD" in command else "never timed against the engine") in output
    assert "not tuned" not in output


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.stem)
def test_the_commands_work(page, folder):
    for _, name, body in BLOCK.findall(page.read_text()):
        if name:
            (folder / name).write_text(body)
    for command in commands(page):
        print("$", command)
        (serve if "vllm serve" in command else generate if "python " in command else tune)(command)
