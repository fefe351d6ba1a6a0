"""Seeded random weights for vLLM, in whichever format a config asks for.

vLLM's own dummy weights are so small that every token is routed alike, and that any two models agree.
"""

import zlib

import torch


def fill(model, layers):
    for name, parameter in model.named_parameters():
        tensor, leaf = parameter.data, name.rpartition(".")[2]
        if tensor.dim() == 0:  # the scales of a cache, which vLLM sets
            continue
        generator = torch.Generator(tensor.device).manual_seed(zlib.crc32(name.encode()))
        module = model.get_submodule(name.rpartition(".")[0])
        k = getattr(module, "input_size", None) or getattr(module, "hidden_size", None) or tensor.shape[-1]
        k = module.moe_config.intermediate_size_per_partition if leaf.startswith("w2_") else k
        # Sharp attention, and blocks that together weigh about as much as the embedding. With heavier
        # experts, each near tie that rounding flips in a router flips more, and no two implementations agree.
        ends_block = any(part in name for part in ("o_proj", "down", "w2_"))
        gain = 1.5 if "qkv" in name else (2 / layers) ** 0.5 if ends_block else 1
        deviation = 1 if "embed" in name else gain / k**0.5

        def normal(tensor=tensor, generator=generator):
            return torch.randn(tensor.shape, generator=generator, device=tensor.device, dtype=torch.bfloat16)

        if "g_idx" in leaf:
            tensor.copy_(torch.arange(tensor.shape[-1]) // 128)
        elif leaf == "weight_shape":
            tensor.copy_(torch.tensor([module.output_size_per_partition, module.input_size_per_partition]))
        elif "scale" in leaf and tensor.dtype == torch.uint8:  # exponents
            tensor.random_(120, 123, generator=generator)
        elif not tensor.is_floating_point():
            nibbles = tensor.view(-1).view(torch.uint8).random_(generator=generator)
            if tensor.dtype == torch.int32:  # a nibble of 0 stands for -8, and would give every row a mean
                nibbles |= ((nibbles & 0x0F) == 0).to(torch.uint8) * 0x08 + ((nibbles & 0xF0) == 0).to(
                    torch.uint8
                ) * 0x80
        elif leaf == "input_scale":
            tensor.fill_(0.1)
        elif "scale" in leaf:
            is_4_bit = any(each.dtype == torch.int32 for each in module.parameters())
            tensor.copy_(deviation / (4.3 if is_4_bit else 1) * (1 + normal() / 16))
        elif "norm" in name:
            tensor.copy_((1.5 if "attn" in name.rpartition(".")[0].split(".")[-2] else 1) + normal() / 8)
        else:
            tensor.copy_(
                normal() * (1 if tensor.element_size() == 1 else 0.1 if tensor.dim() == 1 else deviation)
            )


def install():
    """Make load_format="dummy" give these."""
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    DummyModelLoader.load_weights = lambda _, model, config: fill(model, config.hf_config.num_hidden_layers)
