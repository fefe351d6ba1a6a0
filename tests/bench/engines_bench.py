"""What a served model gains: vLLM and Transformers with and without Tunebook, on seeded random weights.

    python tests/bench/engines_bench.py FOLDER [CASE...]

Each case is tuned into its engine's database in FOLDER. Its two sides then run in two processes, which
share the GPU and take turns. FOLDER/*.profile has the share of each kernel that ran.
docs/performance.md has the method and the results.
"""

import argparse
import contextlib
import importlib
import itertools
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "engines"))

COMMON = {"hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 5e5, "max_position_embeddings": 8192}
COMMON |= {"head_dim": 128, "dtype": "bfloat16", "tie_word_embeddings": False, "num_attention_heads": 32}
LLAMA = COMMON | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 32}
LLAMA |= {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
QWEN = LLAMA | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "num_hidden_layers": 6}
QWEN |= {"intermediate_size": 12288, "vocab_size": 151936}
MOE = QWEN | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "num_hidden_layers": 24}
MOE |= {"hidden_size": 2048, "intermediate_size": 6144, "num_key_value_heads": 4, "decoder_sparse_step": 1}
MOE |= {"moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
GPTQ |= {
    "modules_in_block_to_quantize": ["self_attn", "mlp"]
}  # which vLLM otherwise reads from the weights' files

BATCHES = (1, 16, 64)
DECODES = [("decode", batch) for batch in BATCHES]
FEW = "1,16,64,2048"  # a case that only decodes has three graphs, and prefills 2048 tokens at a time
CASES = {  # the engine, the config, --tokens, and what is timed
    "llama": ("vllm", LLAMA, None, [*DECODES, ("prefill", 8), ("throughput", 256)]),
    "moe": ("vllm", MOE, FEW, DECODES),
    "fp8": ("vllm", LLAMA | {"quantization_config": FP8}, FEW, DECODES),
    "int4": ("vllm", LLAMA | {"quantization_config": GPTQ}, FEW, DECODES),
    "transformers": ("transformers", QWEN, "1,32", [("decode", 1), ("decode", 32)]),
}


class Vllm:
    @staticmethod
    def load_code(folder):
        from vllm import ModelRegistry

        (name,) = json.loads((folder / "config.json").read_text())["architectures"]
        ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())

    def __init__(self, folder, tokens):
        import random_weights
        import vllm

        random_weights.install()
        counts = [int(each) for each in tokens.split(",")] if tokens else None
        few = counts and {
            "max_num_seqs": 64,
            "max_num_batched_tokens": counts[-1],
            "compilation_config": {"cudagraph_capture_sizes": counts[:-1]},
        }
        config = json.loads((folder / "config.json").read_text())
        token_bytes = 4 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
        self.vllm = vllm
        self.llm = vllm.LLM(
            str(folder),
            load_format="dummy",
            skip_tokenizer_init=True,
            max_model_len=4096,
            enable_prefix_caching=False,
            kv_cache_memory_bytes=token_bytes * (41_000 if few else 120_000),
            gpu_memory_utilization=0.05,  # unused beside the cache's size, but it must be free
            kernel_config={"enable_flashinfer_autotune": False},
            **(few or {"max_num_seqs": 256}),
        )

    def _add(self, lengths, **sampling):
        draws = random.Random(0)
        for prompt, new in lengths:
            ids = [draws.randrange(3, 100_000) for _ in range(prompt)]
            parameters = self.vllm.SamplingParams(
                max_tokens=new, ignore_eos=True, temperature=0, detokenize=False, **sampling
            )
            self.llm.llm_engine.add_request(str(time.monotonic_ns()), {"prompt_token_ids": ids}, parameters)

    def _seconds(self, lengths, **sampling):
        self._add(lengths, **sampling)
        began = time.perf_counter()
        while self.llm.llm_engine.has_unfinished_requests():
            self.llm.llm_engine.step()
        return time.perf_counter() - began

    def decode(self, batch):
        """The mean of 48 steps in which every sequence decodes, with about 576 tokens of context."""
        self._add([(540, 90)] * batch)
        engine, ends = self.llm.llm_engine, []
        while engine.has_unfinished_requests():
            if len(engine.step()) == batch:
                ends.append(time.perf_counter())
        return (ends[58] - ends[10]) / 48

    def prefill(self, prompts):
        return self._seconds([(2048, 1)] * prompts)

    def throughput(self, requests):
        draws = random.Random(1)
        return self._seconds([(draws.randint(32, 1024), draws.randint(16, 256)) for _ in range(requests)])

    def logits(self):
        """Of a prefill and three decode steps, on tokens that both sides share."""
        import torch

        (model,), seen = self.llm.apply_model(lambda model: model), []
        hook = model.logits_processor.register_forward_hook(lambda *call: seen.append(call[-1].float().cpu()))
        self._seconds([(100, 4)] * 16, allowed_token_ids=[7])
        hook.remove()
        return torch.cat(seen).numpy()

    def profile(self, batch):
        self._add([(540, 40)] * batch)
        while len(self.llm.llm_engine.step()) < batch:
            pass
        table = kernel_table(self.llm.llm_engine.step)
        self._seconds([])
        return table


class Transformers:
    @staticmethod
    def load_code(folder):
        importlib.import_module("transformers.models.qwen3.modeling_qwen3")

    def __init__(self, folder, tokens):
        import torch
        import transformers

        import tunebook

        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(folder)
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        if os.environ.get("TUNEBOOK_DB"):
            print(tunebook.accelerate(model))
        self.torch, self.steps = torch, {}
        forward = torch.compile(model.forward, fullgraph=True, dynamic=False)
        for batch in map(int, tokens.split(",")):
            cache = transformers.StaticCache(config, max_cache_len=1024 + 64)
            ids = torch.randint(config.vocab_size, (batch, 1025), device="cuda")
            last, graph = ids[:, -1:].contiguous(), torch.cuda.CUDAGraph()
            with torch.no_grad():
                model(ids[:, :-1], past_key_values=cache, logits_to_keep=1)
                forward(last, past_key_values=cache)
                with torch.cuda.graph(graph):
                    logits = forward(last, past_key_values=cache).logits
            self.steps[batch] = graph, cache, logits, last

    def _rewind(self, batch):
        graph, cache, *_ = self.steps[batch]
        for layer in cache.layers:
            layer.cumulative_length.fill_(1024)
        self.torch.cuda.synchronize()
        return graph

    def decode(self, batch):
        graph, began = self._rewind(batch), time.perf_counter()
        for _ in range(48):
            graph.replay()
        self.torch.cuda.synchronize()
        return (time.perf_counter() - began) / 48

    def logits(self):
        for batch in self.steps:
            self._rewind(batch).replay()
        return self.torch.cat([step[2] for step in self.steps.values()]).float().cpu().numpy()

    def profile(self, batch):
        return kernel_table(self._rewind(batch).replay)


def kernel_table(step, steps=8):
    """For each kernel, the time by which it prolongs a step. A gap counts towards the later kernel."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
    kernels = [each for each in profiler.events() if each.device_type == torch.autograd.DeviceType.CUDA]
    kernels.sort(key=lambda each: each.time_range.end)
    totals = {}
    for before, kernel in itertools.pairwise(kernels):
        totals.setdefault((kernel.name[:40], before.name[:24]), []).append(
            kernel.time_range.end - before.time_range.end
        )
    rows = sorted(totals.items(), key=lambda row: -sum(row[1]))[:24]
    return "\n".join(
        f"  {sum(times) / steps:7.1f} us {len(times) / steps:5.1f} x {statistics.median(times):6.1f}"
        f"  {name} after {before}"
        for (name, before), times in rows
    )


def serve(connection, engine, folder, tokens, database, log):
    os.environ |= {
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "TUNEBOOK_DB": database,
        "TUNEBOOK_LOG": f"{log}.choices",
    }
    with open(log, "w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    kind = Vllm if engine == "vllm" else Transformers
    kind.load_code(folder)
    connection.recv()  # the case's turn on the GPU
    side = kind(folder, tokens)
    connection.send(None)
    while request := connection.recv():
        connection.send(getattr(side, request[0])(*request[1:]))
    os._exit(0)


class Side:
    def __init__(self, folder, case, tokens, is_ours):
        self.log = folder / f"{case}.{'with' if is_ours else 'without'}.log"
        self.connection, other = multiprocessing.Pipe()
        database = str(folder / f"{CASES[case][0]}.db") if is_ours else ""
        arguments = other, CASES[case][0], folder / case, tokens, database, self.log
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=arguments)
        self.process.start()
        other.close()

    def begin(self):
        self.connection.send(None)

    def end(self):
        self.process.kill()
        self.process.join()

    def receive(self):
        try:
            return self.connection.recv()
        except EOFError:
            raise RuntimeError(f"{self.log} ends with:\n{self.log.read_text()[-1200:]}") from None

    def ask(self, *request):
        self.connection.send(request)
        return self.receive()


def tune(folder, cases, tokens, flags):
    """The cases are of one engine."""
    engine, began = CASES[cases[0]][0], time.perf_counter()
    is_new = not (folder / f"{engine}.db").exists()
    command = ["tune", "--shapes", *(folder / case for case in cases), "--for", engine]
    command += ["--db", folder / f"{engine}.db", *flags, *(["--tokens", tokens] if tokens else [])]
    with open(folder / f"{cases[0]}.tune.log", "w") as log:
        subprocess.run(command, stdout=log, stderr=log, check=True)
    what = "tuning from nothing" if is_new else "tuning what is new"
    print(f"| {'+'.join(cases)} | {what} | | {time.perf_counter() - began:.0f} s | | |", flush=True)


def measure(case, theirs, ours, flags):
    print(case, [line for line in ours.log.read_text().splitlines() if "Tunebook" in line], file=sys.stderr)
    for what, size in CASES[case][3]:
        if flags.decode_only and what != "decode":
            continue
        times = {theirs: [], ours: []}
        rounds = flags.rounds * (3 if size == 1 else 1)  # one sequence's step is short, and feels the host
        for turn in range(rounds):
            for side in (theirs, ours) if turn % 2 else (ours, theirs):
                times[side].append(side.ask(what, size) * 1e3)
        without, with_ours = (statistics.median(each) for each in times.values())
        ratios = ", ".join(f"{a / b:.3f}" for a, b in zip(*times.values(), strict=True))
        print(
            f"| {case} | {what} x {size} | {without:.2f} | {with_ours:.2f} | "
            f"{without / with_ours:.3f} | {ratios} |",
            flush=True,
        )
    expected, actual = theirs.ask("logits"), ours.ask("logits")
    error = ((actual - expected) ** 2).sum() ** 0.5 / (expected**2).sum() ** 0.5
    print(f"{case}: the logits differ by {error:.1%}", file=sys.stderr)
    for batch in (size for what, size in CASES[case][3] if what == "decode"):
        tables = {side: side.ask("profile", batch) for side in (theirs, ours)}
        for side, table in tables.items():
            with open(side.log.with_suffix(".profile"), "a") as file:
                print(f"batch {batch}:\n{table}", file=file)
        if " gemm_" in tables[theirs] or " gemm_" not in tables[ours]:
            raise RuntimeError("our kernels did not run on our side alone")
    if not error < 0.15:
        raise RuntimeError("the logits disagree")


def succeeds(function, *arguments):
    """One case's failure does not cost the others their figures."""
    try:
        function(*arguments)
    except (RuntimeError, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)}; A+B starts both at once"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--decode-only", action="store_true", help="tune and capture only the batches that are timed"
    )
    parser.add_argument("--tuned", action="store_true", help="take the database as it is")
    parser.add_argument("--layers", type=int, help="cut the models, for a quick look")
    flags, for_tune = parser.parse_known_args()
    folder, failed = flags.folder.absolute(), False
    print("| case | timed | without, ms | with, ms | speed | each round |\n|---|---|--:|--:|--:|---|")
    groups = [group.split("+") for group in flags.cases]
    cases = [case for group in groups for case in group]
    tokens = {case: CASES[case][2] or (FEW if flags.decode_only else None) for case in cases}
    for case in cases:
        (folder / case).mkdir(parents=True, exist_ok=True)
        cut = {"num_hidden_layers": flags.layers} if flags.layers else {}
        (folder / case / "config.json").write_text(json.dumps(CASES[case][1] | cut))
    with contextlib.ExitStack() as running:
        sides = {case: [Side(folder, case, tokens[case], ours) for ours in (False, True)] for case in cases}
        for side in itertools.chain(*sides.values()):
            running.callback(side.end)
        for counts, alike in itertools.groupby(() if flags.tuned else cases, tokens.get):
            tune(folder, list(alike), counts, for_tune)
        for group in groups:
            together = [side for case in group for side in sides[case]]
            for side in together:
                succeeds(side.begin)
            started = [case for case in group if sum(succeeds(side.receive) for side in sides[case]) == 2]
            failed |= sum(succeeds(measure, case, *sides[case], flags) for case in started) < len(group)
            for side in together:
                side.end()
    return failed


if __name__ == "__main__":
    sys.exit(main())
