"""Serves checkpoints in vLLM, one after another, and writes what each generated beside it.

python serve.py SETTINGS FOLDER...
"""

import json
import sys
from pathlib import Path

# For vLLM on the CPU. Nothing is timed against it there, so our kernels are forced.
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TUNEBOOK_FORCE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
# The first prompt is prefilled in chunks, and the others find its start in the cache.
PROMPTS = [list(range(3, 73)), [*range(3, 40), 99, 98], [7]]

if __name__ == "__main__":
    import vllm
    from vllm.model_executor.kernels.linear.scaled_mm.cpu import CPUFp8BlockScaledMMKernel
    from vllm.model_executor.layers.fused_moe.experts import cpu_moe
    from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

    # Ours replace these kernels, which ask for a processor with AMX or for larger pages than a GPU has.
    CPUFp8BlockScaledMMKernel.is_supported = lambda *_: (True, None)
    for kernel in (cpu_moe.CPUExpertsFp8, cpu_moe.CPUExpertsMxfp4, cpu_moe.CPUExpertsInt4):
        kernel._supports_current_device = staticmethod(lambda: True)
    CPUAttentionBackend.get_supported_kernel_block_sizes = staticmethod(lambda *_, **__: [16])

    engines = []  # one that is collected would end the process groups of the next
    for folder in sys.argv[2:]:
        # vLLM would inspect the class in a process of its own, which takes as long as its import.
        (name,) = json.loads(Path(folder, "config.json").read_text())["architectures"]
        vllm.ModelRegistry.register_model(name, vllm.ModelRegistry.models[name].load_model_cls())
        print(f"serving {folder}", flush=True)
        settings = {"max_model_len": 128, "max_num_batched_tokens": 32, "max_num_seqs": 4, "block_size": 16}
        settings |= {
            "kv_cache_memory_bytes": 1 << 22,
            "gpu_memory_utilization": 0.05,
            "enable_prefix_caching": True,
        }
        llm = vllm.LLM(folder, skip_tokenizer_init=True, **settings | json.loads(sys.argv[1]))
        engines.append(llm)
        sampling = vllm.SamplingParams(
            max_tokens=4, temperature=0, logprobs=20, ignore_eos=True, detokenize=False
        )
        results = [
            {
                "tokens": [*result.prompt_token_ids, *result.outputs[0].token_ids],
                "logprobs": [
                    {token: each.logprob for token, each in step.items()}
                    for step in result.outputs[0].logprobs
                ],
                "cached": result.num_cached_tokens,
            }
            for prompts in (PROMPTS[:1], PROMPTS[1:])
            for result in llm.generate(
                [{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False
            )
        ]
        Path(folder, "results.json").write_text(json.dumps(results))
