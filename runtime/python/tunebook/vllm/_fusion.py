"""A pass for vLLM's compiler: a norm whose only reader is an fp8 linear layer also quantizes for it."""

import operator
from typing import Any

from torch import Tensor, fx
from vllm.compilation.passes.inductor_pass import InductorPass
from vllm.platforms import current_platform

from tunebook import engines
from tunebook.vllm import _linear, _norm


def _run(
    x: Tensor, gain: Tensor, eps: float, residual: Tensor, activation: str, *tensors: Any
) -> list[Tensor]:
    rows = _norm.rows(x)
    quantize, product = engines.Projection(*tensors).calls(rows, activation, constant=True)
    norm, total = engines.norm(rows, gain, eps, _norm.rows(residual)), x.new_empty(x.shape)
    both = norm._replace(
        options=norm.options | quantize.options,
        arguments=quantize.arguments | norm.arguments | {"sum": total.view(rows.shape)},
    )
    if both.is_tuned() and product.would_run():
        both.run_anyway()
        return [product.run_anyway().unflatten(0, x.shape[:-1]), total]
    normalized, total = _norm.norm(x, gain, eps, residual)
    return [_linear.linear(normalized, activation, *tensors), total]


norm_and_linear = engines.register_op(
    "vllm_norm_and_linear(Tensor x, Tensor gain, float eps, Tensor residual, str activation, Tensor weight, "
    "Tensor? bias, Tensor? scales, Tensor? zeros, Tensor? input_scale) -> Tensor[]",
    _run,
    lambda x, gain, eps, residual, *linear: [_linear.linear(x, *linear), x.new_empty(x.shape)],
)


def _norm_before(linear: fx.Node) -> fx.Node | None:
    """The norm that can quantize for this layer. Ours has no scales by group."""
    arguments: Any = linear.args
    normalized, _, weight, _, scales, *_ = arguments
    if scales is None or scales.meta["val"].dim() != 1 or not weight.meta["val"].is_floating_point():
        return None
    if normalized.target is not operator.getitem or normalized.args[1] != 0 or len(normalized.users) > 1:
        return None
    norm: fx.Node = normalized.args[0]
    if norm.target is not _norm.norm or norm.args[3] is None:
        return None
    is_needed_sooner = any(reader < linear for result in norm.users for reader in result.users)
    return None if is_needed_sooner else norm


class QuantizeInNorms(InductorPass):  # type: ignore[misc]
    def __call__(self, graph: fx.Graph) -> None:
        for linear in graph.find_nodes(op="call_function", target=_linear.linear):
            if (norm := _norm_before(linear)) is None:
                continue
            with graph.inserting_before(linear):
                fused = graph.call_function(norm_and_linear, (*norm.args, *linear.args[1:]))
                fused.meta["val"] = [linear.meta["val"], norm.meta["val"][1]]
                for result in list(norm.users):
                    old = linear if result.args[1] == 0 else result
                    new = graph.call_function(operator.getitem, (fused, result.args[1]))
                    old.replace_all_uses_with(new, propagate_meta=True)
            for node in (linear, *norm.users, norm):
                graph.erase_node(node)


def install(config: Any) -> None:
    """A pass of the user's own keeps its place."""
    config.compilation_config.inductor_compile_config.setdefault(current_platform.pass_key, QuantizeInNorms())
