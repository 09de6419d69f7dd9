"""Attention rows and the kernel around them, against transformers' eager attention on tiny random models."""

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoModelForCausalLM

from gistline.adapters.local.attention import FAMILIES, attention_rows
from gistline.adapters.local.model import LoadedModel
from gistline.adapters.local.options import LocalOptions
from gistline.policies.attention_scores import auroc, entropy
from tests.support.tiny_models import save_tiny_model

MIXED = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
VARIANTS = [
    *((family, {}) for family in FAMILIES),
    ("llama", {"rope_parameters": {**LLAMA3, "rope_theta": 5e5, "original_max_position_embeddings": 64}}),
    ("qwen2", {"rope_parameters": {**YARN, "rope_theta": 1e6, "original_max_position_embeddings": 1024}}),
    ("mistral", {"sliding_window": 40}),
    *((family, {"use_sliding_window": True, **MIXED}) for family in ("qwen2", "qwen3")),
    ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 40}),
    ("gemma2", {**MIXED, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 5}),
    ("gemma3_text", MIXED),
]
IDS = torch.randint(256, (300,), generator=torch.Generator().manual_seed(0)).tolist()


def load(folder, **options):
    return LoadedModel(LocalOptions(model=str(folder), device="cpu", **options))


@pytest.mark.parametrize(("family", "config"), VARIANTS, ids=lambda value: str(value)[:24])
@torch.inference_mode()
def test_rows_and_logits_equal_eager_attention(tmp_path, family, config):
    save_tiny_model(tmp_path, family, num_hidden_layers=3, **config)
    eager = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    expected, network = eager(torch.tensor([IDS]), output_attentions=True), load(tmp_path).network
    heads, positions = [(2, 3), (0, 1), (1, 2), (2, 0)], [10, 260, 299]
    for (layer, head), rows in zip(heads, attention_rows(network, IDS, heads, positions), strict=True):
        torch.testing.assert_close(rows, expected.attentions[layer][0, head, positions], atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(network(torch.tensor([IDS])).logits, expected.logits, atol=2e-3, rtol=1e-3)


@torch.inference_mode()
def test_the_pass_stops_at_the_deepest_head(tmp_path):
    network, ran = load(save_tiny_model(tmp_path, num_hidden_layers=3)).network, []
    for number, layer in enumerate(network.model.layers):
        layer.mlp.register_forward_hook(lambda *_, number=number: ran.append(number))
    attention_rows(network, IDS, [(1, 0)], [299])
    assert ran == [0]


@pytest.mark.parametrize(("family", "config"), [("llama", {}), ("mistral", {"sliding_window": 40}), ("gemma2", {})])
@torch.inference_mode()
def test_another_device_gets_its_own_tensors_and_ungrouped_heads(tmp_path, monkeypatch, family, config):
    """The meta device stands in for a GPU: it too refuses a tensor from the CPU."""
    network, groups = load(save_tiny_model(tmp_path, family, **config), dtype="bfloat16").network.to("meta"), set()

    def kernel(query, key, *arguments, **options):
        groups.add(query.shape[1] // key.shape[1])
        return scaled_dot_product_attention(query, key, *arguments, **options)

    monkeypatch.setattr("gistline.adapters.local.attention.scaled_dot_product_attention", kernel)
    rows = attention_rows(network, IDS, [(1, 3)], [10, 299])
    assert (rows.device.type, rows.dtype) == ("meta", torch.float32) and groups <= {1}


def test_the_fingerprint_names_the_weights_in_any_dtype(tmp_path):
    first, second = save_tiny_model(tmp_path / "a"), save_tiny_model(tmp_path / "b", seed=1)
    assert load(first).fingerprint == load(first, dtype="bfloat16").fingerprint != load(second).fingerprint


def test_the_papers_entropy():
    baseline = [0, 0, 0, 0, 0, 0, 0, 1, 9]
    with_query = [1, 1, 2, 0, 3, 1, 1, 1, 0]
    rows = np.array([[baseline, baseline, with_query]], np.float32)
    spans = [(0, 2), (2, 4), (4, 6), (6, 7), (7, 9)]
    assert entropy(rows, spans)[0] == pytest.approx([1, 0, 0.8113, 0, 0], abs=1e-4)


def test_auroc_counts_ties_as_half():
    assert auroc([3, 1, 1, 0], [True, True, False, False]) == pytest.approx(0.875)
