"""Linear layers and the head. A gate_up layer takes the activation after it along.

16-bit and fp8 weights are shared with vLLM's kernel, which runs wherever ours is declined. 4-bit weights are
repacked in place, so such a layer is ours at every token count or at none.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from vllm.model_executor.kernels.linear import MPLinearKernel
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.linear import LinearBase, MergedColumnParallelLinear, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead, UnquantizedEmbeddingMethod
from vllm.platforms import current_platform
from vllm.scalar_type import scalar_types

from tunebook import checkpoints, engines
from tunebook.engines import Left, Projection

_GATED = "gated_silu"

# vLLM's kernel for each weight that it shares, by address. By name, each layer would get a graph of its own.
_theirs: dict[int, Callable[[Tensor, Tensor | None], Tensor]] = {}


def gate(x: Tensor) -> Tensor:
    """vLLM's kernel for the gated activation."""
    result = x.new_empty(len(x), x.shape[1] // 2)
    torch.ops._C.silu_and_mul(result, x)
    return result


def _run(x: Tensor, activation: str, *tensors: Any) -> Tensor:
    projection, rows = Projection(*tensors), x.reshape(-1, x.shape[-1]).contiguous()
    is_repacked = projection.weight.dtype == torch.uint8
    result = engines.project(projection.calls(rows, activation, constant=True), anyway=is_repacked)
    if result is None:
        result = _theirs[projection.weight.data_ptr()](rows, projection.bias)
        result = gate(result) if activation == _GATED else result
    return result.view(*x.shape[:-1], result.shape[-1])


linear = engines.register_op(
    "vllm_linear(Tensor x, str activation, Tensor weight, Tensor? bias, Tensor? scales, Tensor? zeros, "
    "Tensor? input_scale) -> Tensor",
    _run,
    lambda x, activation, weight, *_: x.new_empty(*x.shape[:-1], len(weight) // (1 + (activation == _GATED))),
)


def _projection(layer: Any, bias: Tensor | None) -> Projection:
    """A layer keeps the names of its tensors, since vLLM may replace the tensors themselves."""
    weight, *others = (name and getattr(layer, name).data for name in layer.tunebook_tensors)
    return Projection(weight.T if layer.tunebook_transposed else weight, bias, *others)


def _apply(layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
    return linear(x, layer.tunebook_activation, *_projection(layer, bias))


def _gated_mlp(mlp: Any, x: Tensor) -> Any:
    return mlp.down_proj(mlp.gate_up_proj(x)[0])[0]


def _is_gated_mlp(mlp: Any) -> bool:
    gate_up, down = getattr(mlp, "gate_up_proj", None), getattr(mlp, "down_proj", None)
    if not (isinstance(gate_up, MergedColumnParallelLinear) and isinstance(down, LinearBase)):
        return False
    return (
        type(getattr(mlp, "act_fn", None)) is SiluAndMul
        and not (gate_up.gather_output or gate_up.skip_bias_add)
        and engines.computes_the_same(
            mlp.forward,
            lambda x: down(mlp.act_fn(gate_up(x)[0]))[0],
            8,
            {
                gate_up: lambda random, x: (random(16), None),
                mlp.act_fn: lambda random, x: random(8),
                down: lambda random, x: (random(8), None),
            },
        )
    )


class Linears:
    """A model's linear layers. Make it before vLLM prepares the weights, and call `finish` after."""

    def __init__(self, model: nn.Module, summary: engines.Summary) -> None:
        self._summary = summary
        self._mlps = {mlp.gate_up_proj: mlp for mlp in model.modules() if _is_gated_mlp(mlp)}
        self._checked: set[object] = set()
        self._steps: list[tuple[str, Any, Callable[[], None] | Exception]] = []
        for name, layer in model.named_modules():
            if isinstance(layer, LinearBase | ParallelLMHead):
                try:
                    self._steps.append((name, layer, self._begin(layer)))
                except Exception as error:
                    self._steps.append((name, layer, error))

    def finish(self) -> None:
        for name, layer, last_step in self._steps:
            with self._summary.taking("head" if isinstance(layer, ParallelLMHead) else "linear", name):
                if isinstance(last_step, Exception):
                    raise last_step
                last_step()
                layer.quant_method.apply = _apply
                if layer.tunebook_activation == _GATED:
                    self._mlps[layer].forward = types.MethodType(_gated_mlp, self._mlps[layer])
                    self._summary.taken.setdefault("gated activation", []).append(name)

    def _begin(self, layer: Any) -> Callable[[], None]:
        """Give what remains to be done once the weights are prepared."""
        method = getattr(layer, "scheme", layer.quant_method)
        layer.tunebook_transposed = False
        if type(method) in (UnquantizedLinearMethod, UnquantizedEmbeddingMethod):
            layer.tunebook_tensors = ("weight", None, None, None)
            self._choose(
                layer, _projection(layer, _bias(layer)), layer.weight.dtype, engines.Call.take_where_faster
            )
            if current_platform.is_cpu():  # where vLLM would pack the weights, and drop them
                method.process_weights_after_loading = lambda layer: None
                layer.cpu_linear = F.linear
            return lambda: _share(layer)
        if isinstance(getattr(method, "kernel", None), MPLinearKernel):
            self._repack(layer, method.kernel)
            return lambda: None
        if hasattr(method, "fp8_linear") and current_platform.is_cpu():
            self._choose_fp8(layer, method.fp8_linear)
            method.process_weights_after_loading = lambda layer: None
            return lambda: None
        if hasattr(method, "fp8_linear"):
            return lambda: self._share_fp8(layer, method.fp8_linear)
        raise Left(f"no operator for {type(method).__name__}")

    def _choose(
        self, layer: Any, projection: Projection, dtype: torch.dtype, take: Callable[[engines.Call], None]
    ) -> None:
        k = projection.weight.shape[1] * (2 if projection.weight.dtype == torch.uint8 else 1)
        row = projection.weight.new_empty(1, k, dtype=dtype)
        layer.tunebook_activation = _GATED if layer in self._mlps else "none"
        *before, product = projection.calls(row, layer.tunebook_activation, constant=True)
        take(product)
        for step in before:
            step.take_anyway()

    def _repack(self, layer: Any, kernel: Any) -> None:
        config = kernel.config
        if getattr(config, "has_g_idx", False):
            raise Left("desc_act reorders the weights")
        if (
            config.weight_type not in (scalar_types.uint4b8, scalar_types.uint4)
            or config.act_type.itemsize != 2
        ):
            raise Left(f"no operator for {config.weight_type} weights with {config.act_type}")
        (k, n), device = config.partition_weight_shape, getattr(layer, kernel.w_q_name).device
        groups = k // config.group_size if config.group_size > 0 else 1
        sample = checkpoints.from_compressed_tensors(
            torch.zeros(8, k // 8, dtype=torch.int32, device=device), torch.ones(8, groups, device=device)
        )
        scales = sample.scales[:, :1].expand(-1, n)
        projection = Projection(
            sample.values[:1].expand(n, -1), _bias(layer), scales, scales if config.zero_points else None
        )
        self._choose(layer, projection, config.act_type, engines.Call.take_whole)
        layer.tunebook_tensors = (
            kernel.w_q_name,
            kernel.w_s_name,
            kernel.w_zp_name if config.zero_points else None,
            None,
        )
        kernel.process_weights_after_loading = _repack_int4

    def _choose_fp8(self, layer: Any, kernel: Any) -> Callable[[], Tensor]:
        """Give a function that reads the layer's scales in our layout."""
        config = kernel.config
        in_blocks = config.activation_quant_key.scale.group_shape.is_per_group()
        scale_name = (
            "weight_scale_inv" if getattr(layer, "weight_scale_inv", None) is not None else "weight_scale"
        )
        is_static = (
            getattr(layer, "input_scale", None) is not None and getattr(layer, scale_name).numel() == 1
        )
        layer.tunebook_transposed = not in_blocks
        weight = layer.weight.data if in_blocks else layer.weight.data.T
        if weight.dtype != current_platform.fp8_dtype() or not weight.is_contiguous():
            raise Left(f"{type(kernel).__name__} repacks the weights")

        def copy_scales() -> Tensor:
            scales: Tensor = getattr(layer, scale_name).data.float()
            return scales if in_blocks else scales.reshape(-1).expand(1 if is_static else len(weight))

        layer.tunebook_scales = copy_scales().clone(memory_format=torch.contiguous_format)
        layer.tunebook_tensors = ("weight", "tunebook_scales", None, "input_scale" if is_static else None)
        self._choose(
            layer, _projection(layer, _bias(layer)), config.input_dtype, engines.Call.take_where_faster
        )
        return copy_scales

    def _share_fp8(self, layer: Any, kernel: Any) -> None:
        copy_scales, projection = self._choose_fp8(layer, kernel), _projection(layer, _bias(layer))
        use_kernels(kernel)
        _share(layer)
        kind = (type(kernel), projection.weight.shape)
        if kind not in self._checked:
            _check_agreement(projection, layer.tunebook_activation, kernel.config.input_dtype)
            self._checked.add(kind)
        prepare = layer.quant_method.process_weights_after_loading

        def prepare_again(layer: Any) -> None:  # new weights were loaded
            prepare(layer)
            layer.tunebook_scales.copy_(copy_scales())

        layer.quant_method.process_weights_after_loading = prepare_again


def use_kernels(kernel: Any) -> None:
    """Inside our operator no compiler fuses an fp8 kernel's quantization, so vLLM's own kernel must do it."""
    for part in (kernel, getattr(kernel, "base", None), getattr(kernel, "fallback", None)):
        if (quantize := getattr(part, "quant_fp8", None)) is not None and current_platform.is_cuda_alike():
            quantize.forward = quantize.forward_hip if current_platform.is_rocm() else quantize.forward_cuda


def _bias(layer: Any) -> Tensor | None:
    """The bias that the layer's product adds. Of a row layer's ranks, only the first adds it."""
    adds_none = getattr(layer, "skip_bias_add", False) or (
        hasattr(layer, "reduce_results") and layer.tp_rank > 0
    )
    return None if adds_none else layer.bias


def _share(layer: Any) -> None:
    _theirs[layer.weight.data_ptr()] = functools.partial(layer.quant_method.apply, layer)


def _check_agreement(projection: Projection, activation: str, dtype: torch.dtype) -> None:
    """A kernel may shuffle the weights and keep their shape, which only its results show."""
    weight = projection.weight
    x = torch.randn(4, weight.shape[1], generator=torch.Generator(), device="cpu").to(weight.device, dtype)
    theirs = _theirs[weight.data_ptr()](x, projection.bias)
    theirs = (gate(theirs) if activation == _GATED else theirs).float()
    ours = engines.project(projection.calls(x, activation, constant=True), anyway=True)
    if ours is None or not (ours - theirs).norm() <= 0.1 * theirs.norm():
        raise Left("vLLM's kernel keeps the weights in a layout of its own")


def _repack_int4(layer: Any) -> None:
    """Every 4-bit format has compressed-tensors' layout by now, or its transpose."""
    names = [name for name in layer.tunebook_tensors if name]
    parameters = [getattr(layer, name) for name in names]
    weight = checkpoints.from_compressed_tensors(
        *(each.data.T if each.output_dim else each.data for each in parameters)
    )
    zeros = torch.zeros_like(weight.scales, dtype=torch.int8) if weight.zeros is None else weight.zeros
    for name, tensor in zip(names, (weight.values, weight.scales, zeros), strict=False):
        setattr(layer, name, nn.Parameter(tensor, requires_grad=False))
