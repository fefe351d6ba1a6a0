"""Runs one TP 8 shard of a Llama-3-70B decoder layer entirely on Tunebook, beside Hugging Face's layer.

python llama_shard.py llama.db --tune 2m

One token is a decode step at the end of a full context, and more are a prefill. Both sides fill a KV cache,
and are replayed from one graph each. The sums over the ranks are left out of both.
"""

import argparse
import copy
import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.models.llama.configuration_llama import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRotaryEmbedding

import tunebook

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TP, HEAD, PAGE, CONTEXT = 8, 128, 16, 4096


def model_config(shrink: int) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "hidden_size": 8192 // shrink,
        "intermediate_size": 28672 // shrink,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": HEAD,
        "num_hidden_layers": 80,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
    }


class Shard:
    """The layer as a server runs it: the residual travels beside x, and each norm adds it first."""

    def __init__(self, book: tunebook.Book, layer: Any, cos_sin: Tensor, past: Tensor) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.book, self.cos_sin = book, cos_sin
        self.gains = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
        self.qkv = torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])
        self.gate_up = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
        self.o, self.down = attention.o_proj.weight, mlp.down_proj.weight

        pages = torch.randperm(CONTEXT // PAGE, device=DEVICE)
        self.page_table = pages[None].int()
        self.slots = (pages[:, None] * PAGE + torch.arange(PAGE, device=DEVICE)).flatten()
        cache = torch.empty_like(past)
        cache[:, self.slots] = past
        self.k_cache, self.v_cache = cache.view(2, -1, PAGE, 1, HEAD)
        self.lengths = torch.tensor([CONTEXT], dtype=torch.int32, device=DEVICE)

    def __call__(
        self, x: Tensor, residual: Tensor, positions: Tensor, slots: Tensor
    ) -> tuple[Tensor, Tensor]:
        book = self.book
        x, residual = book.rmsnorm(x, self.gains[0], residual=residual)
        q, k, v = book.gemm(x, self.qkv).view(len(x), -1, HEAD).split([64 // TP, 1, 1], dim=1)
        book.rope(q, k, self.cos_sin, positions, v=v, k_cache=self.k_cache, v_cache=self.v_cache, slots=slots)
        if len(x) == 1:
            x = book.paged_attention(q, self.k_cache, self.v_cache, self.page_table, self.lengths)
        else:
            x = book.attention(q, k, v)
        x, residual = book.rmsnorm(book.gemm(x.flatten(1), self.o), self.gains[1], residual=residual)
        return book.gemm(book.activation(book.gemm(x, self.gate_up), gated=True), self.down), residual


class StaticCache:
    """What Hugging Face's layer needs of a cache, at fixed addresses."""

    def __init__(self, past: Tensor, positions: Tensor) -> None:
        self.positions = positions
        self.keys, self.values = (each[None, None].clone() for each in past)

    def update(self, keys: Tensor, values: Tensor, *_: object) -> tuple[Tensor, Tensor]:
        self.keys.index_copy_(2, self.positions, keys)
        self.values.index_copy_(2, self.positions, values)
        return (self.keys, self.values) if len(self.positions) == 1 else (keys, values)


class Peer:
    """Hugging Face's layer with random weights, and a context of random keys and values."""

    def __init__(self, whole: dict[str, Any]) -> None:
        split = ("intermediate_size", "num_attention_heads", "num_key_value_heads")
        config = LlamaConfig.from_dict(
            {**whole, **{key: whole[key] // TP for key in split}, "attn_implementation": "sdpa"}
        )
        with torch.device(DEVICE):
            self.layer = LlamaDecoderLayer(config, layer_idx=0).bfloat16()
            self.rotary = LlamaRotaryEmbedding(config)
            self.past = torch.randn(2, CONTEXT, HEAD).bfloat16()
            cos, sin = self.rotary(torch.zeros(1), torch.arange(config.max_position_embeddings)[None])
        self.cos_sin = torch.cat([cos[0, :, : HEAD // 2], sin[0, :, : HEAD // 2]], dim=1)

    def call(self, layer: Callable[..., Tensor], hidden: Tensor, positions: Tensor) -> Callable[[], Tensor]:
        return functools.partial(
            layer,
            hidden[None],
            position_embeddings=self.rotary(hidden, positions[None]),
            past_key_values=StaticCache(self.past.to(hidden.dtype), positions),
        )


def run(shard: Shard, peer: Peer, tokens: int) -> None:
    positions = torch.arange(tokens, device=DEVICE) + (CONTEXT - 1 if tokens == 1 else 0)
    x, residual = (torch.randn(2, tokens, len(shard.gains[0]), device=DEVICE) / 16).bfloat16()
    hidden = x + residual
    ours = functools.partial(shard, x, residual, positions, shard.slots[positions])
    eager = peer.call(peer.layer, hidden, positions)
    exact = peer.call(copy.deepcopy(peer.layer).float(), hidden.float(), positions)()[0]
    errors = [float((found - exact).norm() / exact.norm()) for found in (torch.add(*ours()), eager()[0])]
    print("{} tokens: error against float32 {:.2e}, Hugging Face's own {:.2e}".format(tokens, *errors))
    if not errors[0] <= 1.25 * errors[1]:
        raise SystemExit("The outputs differ.")
    if DEVICE == "cuda":
        print("  against eager:", tunebook.compare(ours, eager, graph=True), flush=True)
        compiled = peer.call(torch.compile(peer.layer, dynamic=False), hidden, positions)
        print("  against compiled:", tunebook.compare(ours, compiled, graph=True), flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database")
    parser.add_argument("--tune", metavar="BUDGET", help="first tune the whole model for this long")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 2048])
    parser.add_argument("--shrink", type=int, default=1, choices=[1, 4, 32], help="divide the widths")
    arguments = parser.parse_args()
    whole = model_config(arguments.shrink)
    if arguments.tune:  # tune --shapes config.json --tp 8
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "config.json")
            path.write_text(json.dumps(whole))
            tunebook.tune(
                None, path, db=arguments.database, tp=TP, tokens=arguments.tokens, budget=arguments.tune
            )
    torch.manual_seed(0)
    peer = Peer(whole)
    shard = Shard(tunebook.Book(arguments.database), peer.layer, peer.cos_sin, peer.past)
    for tokens in arguments.tokens:
        run(shard, peer, tokens)


if __name__ == "__main__":
    main()
