"""Takes a model's layers as vLLM loads it.

Layers are chosen while the weights still have the checkpoint's layout. vLLM then prepares the weights of
all but those that we repack.
"""

import hashlib
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.model_loader import base_loader

import tunebook
from tunebook.engines import Left, Summary
from tunebook.vllm import _fusion, logger
from tunebook.vllm._attention import take_attention
from tunebook.vllm._experts import take_experts
from tunebook.vllm._linear import Linears
from tunebook.vllm._norm import take_norms


def install() -> None:
    if os.environ.get("TUNEBOOK_FORCE", "0") != "0":
        tunebook.use(os.environ["TUNEBOOK_DB"], only_if_faster=False)
    initialize, prepare = base_loader.initialize_model, base_loader.process_weights_after_loading

    def initialize_with_pass(vllm_config: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            _fusion.install(vllm_config)  # a model copies its compiler's settings as it is made
        except AttributeError as error:
            logger.warning("Tunebook's norms will not quantize for fp8 layers in this vLLM: %s", error)
        return initialize(vllm_config, *arguments, **keywords)

    def prepare_and_take(model: nn.Module, *arguments: Any, **keywords: Any) -> None:
        _take(model, lambda: prepare(model, *arguments, **keywords))

    base_loader.initialize_model = initialize_with_pass
    base_loader.process_weights_after_loading = prepare_and_take


def _take(model: nn.Module, prepare: Callable[[], None]) -> None:
    try:
        config = get_current_vllm_config()
        _check_settings(config)
        summary = Summary()
        with torch.no_grad():
            linears = Linears(model, summary)
            take_experts(model, summary)
    except Exception as error:
        logger.warning("Tunebook stands aside: %s", error)
        prepare()
        return
    prepare()
    with torch.no_grad():
        linears.finish()
        take_norms(model, take_attention(model, config, summary), summary)
    # vLLM keys its compiled graphs by its config. Ours differ by the layers that were taken.
    digest = hashlib.sha256(repr((tunebook.__version__, summary.taken)).encode()).hexdigest()
    config.additional_config["tunebook"] = digest
    logger.info("%s", summary)


def _check_settings(config: Any) -> None:
    offload = config.offload_config
    for is_on, feature in (
        (config.lora_config is not None, "LoRA"),
        (getattr(config.model_config, "enable_return_routed_experts", False), "returning the routed experts"),
        (envs.VLLM_BATCH_INVARIANT, "batch invariance"),
        (offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size, "offloaded weights"),
        (not isinstance(config.additional_config, dict), "an additional_config that is no dict"),
    ):
        if is_on:
            raise Left(f"it does not work with {feature}")
