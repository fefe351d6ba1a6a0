"""`moe` against Hugging Face's own layers, and in a graph whose routing changes."""

import pytest
import torch
from conftest import spread

import tunebook
from tunebook import checkpoints

TOKENS, HIDDEN, INNER, EXPERTS, TOP_K = 9, 64, 32, 8, 3
SIZES = {"tokens": TOKENS, "hidden": HIDDEN, "inner": INNER, "experts": EXPERTS, "top_k": TOP_K}
GROUPS = {"groups": 4, "top_groups": 2}
QUANTIZED = {"w_dtype": "i4", "group_size": 32, "zero_points": True}


@pytest.fixture(scope="session")
def moe_book(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("moe") / "moe.db"
    place = "cpu" if device == "cpu" else "hip:0" if torch.version.hip else "cuda:0"
    kinds = [{}, QUANTIZED, {"routing": "sigmoid", "shared_experts": 1, **GROUPS}]
    shapes = [{**SIZES, "logits_dtype": "f32", **each} for each in kinds]
    shapes += [{**SIZES, "routing": "given", "w_dtype": "fp8", "a_dtype": "fp8", "scale": "channel"}]
    shapes += [{**SIZES, "routing": "given", "w_dtype": "mxfp4", "a_dtype": "fp8"}]
    shapes = [{"op": "moe", **each} for each in shapes]
    shapes += [
        {"op": "moe_route", "tokens": TOKENS, "experts": EXPERTS, "top_k": TOP_K, "logits_dtype": "f32"}
    ]
    tunebook.tune(None, shapes, db=path, device=place, evals=1, quiet=True)
    return tunebook.Book(path)


def normal(*shape):
    return (torch.randn(shape) / shape[-1] ** 0.5).bfloat16()


def inputs(device):
    torch.manual_seed(0)
    weights = normal(EXPERTS, 2 * INNER, HIDDEN), normal(EXPERTS, HIDDEN, INNER)
    return [each.to(device) for each in (8 * normal(TOKENS, HIDDEN), torch.randn(TOKENS, EXPERTS), *weights)]


def assert_matches_layer(layer, call, device):
    """Give `call` the tokens, logits and weights of a layer in float32, whose values bf16 holds exactly."""
    x = inputs("cpu")[0]
    for tensor in layer.state_dict().values():
        tensor.copy_(normal(*tensor.shape))
    gate_up, down = layer.experts.gate_up_proj, layer.experts.down_proj
    if shared := getattr(layer, "shared_experts", None):
        gate_up = torch.cat([gate_up, torch.cat([shared.gate_proj.weight, shared.up_proj.weight])[None]])
        down = torch.cat([down, shared.down_proj.weight[None]])
    given = x, x.float() @ layer.gate.weight.T, gate_up.bfloat16(), down.bfloat16()
    found = call(*(each.detach().to(device) for each in given))
    expected = layer.eval()(x.float()[None])[0].detach()
    torch.testing.assert_close(found.float().cpu(), expected, rtol=2**-7, atol=expected.std().item() / 32)


def test_softmax_routing_is_mixtrals(moe_book, device):
    mixtral = pytest.importorskip("transformers.models.mixtral.modeling_mixtral")
    config = mixtral.MixtralConfig(
        hidden_size=HIDDEN, intermediate_size=INNER, num_local_experts=EXPERTS, num_experts_per_tok=TOP_K
    )
    assert_matches_layer(mixtral.MixtralSparseMoeBlock(config), lambda *t: moe_book.moe(*t, TOP_K), device)


def test_sigmoid_routing_with_a_shared_expert_is_deepseeks(moe_book, device):
    deepseek = pytest.importorskip("transformers.models.deepseek_v3.modeling_deepseek_v3")
    sizes = {"hidden_size": HIDDEN, "moe_intermediate_size": INNER, "n_routed_experts": EXPERTS}
    config = deepseek.DeepseekV3Config(**sizes, num_experts_per_tok=TOP_K, n_group=4, topk_group=2)
    layer = deepseek.DeepseekV3MoE(config)

    def call(*tensors):
        bias = layer.gate.e_score_correction_bias.to(device)
        return moe_book.moe(*tensors, TOP_K, bias=bias, routed_scale=config.routed_scaling_factor, **GROUPS)

    assert_matches_layer(layer, call, device)


def test_packed_weights_act_as_their_values(moe_book, device):
    x, logits, *dense = inputs(device)
    packed, scales, zeros = [], [], []
    for weights in dense:
        values = torch.randint(-8, 8, weights.shape, dtype=torch.int8, device=device)
        by_group = (EXPERTS, weights.shape[2] // 32, weights.shape[1])
        zeros.append(torch.randint(-2, 2, by_group, dtype=torch.int8, device=device))
        scales.append((torch.rand(by_group, device=device) / 32).bfloat16())
        packed.append(tunebook.pack_int4(values.flatten(0, 1)).unflatten(0, (EXPERTS, -1)))
        zero, scale = (each[-1].mT.repeat_interleave(32, -1) for each in (zeros, scales))
        weights.copy_((values - zero) * scale)
    found = moe_book.moe(x, logits, *packed, TOP_K, scales=scales, zeros=zeros, group_size=32)
    torch.testing.assert_close(found, moe_book.moe(x, logits, *dense, TOP_K))


def test_the_router_alone_feeds_experts_that_multiply_in_fp8(moe_book, device):
    x, logits, *dense = inputs(device)
    ids, weights = moe_book.moe_route(logits, TOP_K, routed_scale=2)
    best, their_ids = logits.topk(TOP_K)
    assert torch.equal(ids.long(), their_ids)
    torch.testing.assert_close(weights, 2 * best.softmax(-1))

    fp8 = checkpoints.native_fp8(x.device)

    def quantized(rows):
        scales = rows.float().abs().amax(-1, keepdim=True) / torch.finfo(fp8).max
        return (rows * (1 / scales)).to(fp8), scales

    def rounded(rows):
        values, scales = quantized(rows)
        return values.double() * scales

    def in_fp8(rows):
        return checkpoints.from_fp8(*quantized(rows)), rounded(rows)

    def in_mxfp4(rows):
        nibbles = torch.randint(16, rows.shape, device=x.device)
        blocks = (nibbles[..., ::2] + 16 * nibbles[..., 1::2]).byte()
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=x.device).double() / 16
        weight = checkpoints.from_mxfp4(blocks, torch.full_like(blocks[..., ::16], 127 - 4))
        return weight, torch.cat([magnitudes, -magnitudes])[nibbles]

    for stored in (in_fp8, in_mxfp4):
        narrow, exact = zip(*map(stored, dense), strict=True)
        gate, up = torch.einsum("th,tknh->tkn", rounded(x), exact[0][ids]).chunk(2, -1)
        gated = rounded((torch.nn.functional.silu(gate) * up).bfloat16())
        expected = torch.einsum("tk,tkn,tkhn->th", weights.double(), gated, exact[1][ids])
        found = moe_book.moe(x, (ids, weights), *narrow, TOP_K, fp8_activations=True)
        assert (found - expected).norm() < expected.norm() / 100
    with pytest.raises(tunebook.ArgumentError, match="needs fp8 weights"):
        moe_book.moe(x, logits, *dense, TOP_K, fp8_activations=True)


def test_a_nan_logit_of_either_sign_spoils_its_token_and_no_other(moe_book, device):
    x, logits, *weights = inputs(device)
    before = moe_book.moe(x, logits, *weights, TOP_K)
    logits[0], logits[1, 5], logits[2, 5] = torch.nan, torch.nan, -torch.nan
    after = moe_book.moe(x, logits, *weights, TOP_K)
    assert after[:3].isnan().all()
    assert torch.equal(after[3:], before[3:])


def test_ties_go_to_the_first_experts_and_minus_infinity_has_no_weight(moe_book, device):
    x, logits, gate_up, down = inputs(device)
    gate, up = torch.einsum("th,enh->etn", x.double(), gate_up.double()).chunk(2, -1)
    each = (torch.nn.functional.silu(gate) * up) @ down.double().mT
    logits[:] = 0
    logits[0, :-1] = -torch.inf
    expected = torch.cat([each[-1, :1], each[:TOP_K, 1:].mean(0)])
    found = moe_book.moe(x, logits, gate_up, down, TOP_K)
    torch.testing.assert_close(found.double(), expected, rtol=2**-7, atol=expected.std().item() / 32)


def test_y_may_be_x_and_rows_may_lie_past_two_to_the_31_elements(moe_book, device):
    x, logits, *weights = inputs(device)
    far = spread(x)
    moe_book.moe(far, logits, *weights, TOP_K, out=far)
    expected = moe_book.moe(x, logits, *weights, TOP_K)
    torch.testing.assert_close(far, expected, rtol=2**-7, atol=expected.std().item() / 32)


def test_wrong_sizes_are_named(moe_book, device):
    x, logits, gate_up, down = inputs(device)
    assert moe_book.moe(x[:0], logits[:0], gate_up, down, TOP_K).shape == (0, HIDDEN)
    for arguments, cause in [
        ((x[0], logits, gate_up, down, TOP_K), "x must be a tensor of"),
        ((x, logits, gate_up[:4], down, TOP_K), "logits of 8 experts, and gate_up holds 4"),
        ((x, logits, gate_up, down[:4], TOP_K), "down"),
        ((x, logits, gate_up, down, EXPERTS + 1), "from one to all of the experts"),
    ]:
        with pytest.raises(tunebook.ArgumentError, match=cause):
            moe_book.moe(*arguments)
    with pytest.raises(tunebook.ArgumentError, match="pairs"):
        moe_book.moe(x, logits, gate_up, down, TOP_K, scales=torch.ones(2, 1, 1))


def test_gpu_graph_follows_the_routing(moe_book, device):
    x, logits, *weights = inputs(device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = moe_book.moe(x, logits, *weights, TOP_K)
    for routing in (torch.zeros_like(logits), torch.randn_like(logits)):
        logits.copy_(routing)
        graph.replay()
        assert torch.equal(y, moe_book.moe(x, logits, *weights, TOP_K))
