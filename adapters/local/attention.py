"""A few rows of a few heads' attention, from one partial pass whose memory is linear in the length.

transformers hands its attention function the queries and keys after each family's own norms and rotary embedding.
gistline registers one that calls PyTorch's fused kernel and, for a pass that carries a probe, also recomputes the
wanted rows. Nothing is patched, and no family needs code of its own.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

FAMILIES = ("llama", "qwen2", "qwen3", "qwen3_moe", "mistral", "ministral", "gemma", "gemma2", "gemma3_text")
_NAME = "gistline"
_QUERY_BLOCK = 256


class _DeepEnough(Exception):
    pass


@dataclass
class _Probe:
    heads: dict[int, list[int]]
    """By layer."""
    positions: Tensor
    rows: dict[tuple[int, int], Tensor] = field(default_factory=dict)


def attention_rows(network: Any, ids: list[int], heads: Sequence[tuple[int, int]], positions: list[int]) -> Tensor:
    """For each (layer, head) and each position, its attention over all tokens."""
    probe = _Probe({}, torch.tensor(positions, device=network.device))
    for layer, head in heads:
        probe.heads.setdefault(layer, []).append(head)
    with suppress(_DeepEnough):
        network.get_decoder()(torch.tensor([ids], device=network.device), use_cache=False, gistline_probe=probe)
    return torch.stack([probe.rows[head] for head in heads])


@cache
def register() -> str:
    """No mask function goes with it, so transformers builds no length-by-length mask."""
    AttentionInterface.register(_NAME, _attend)
    return _NAME


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    gistline_probe: _Probe | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Causal attention for unpadded input. The queries are the last of the keys' positions."""
    length, queries, group = key.shape[2], query.shape[2], query.shape[1] // key.shape[1]
    window = sliding_window or length
    if (probe := gistline_probe) and (heads := probe.heads.get(module.layer_idx)):
        visible = _visible(probe.positions, 0, length, window)
        for head in heads:
            rows = _weights(query[0, head, probe.positions], key[0, head // group], visible, scaling, softcap)
            probe.rows[module.layer_idx, head] = rows
        if module.layer_idx == max(probe.heads):
            raise _DeepEnough

    if not softcap and window >= length and queries in (1, length):
        # With grouped heads, a GPU that lacks FlashAttention for this dtype would build the whole attention matrix.
        if group > 1 and queries > 1 and not query.is_cpu:
            key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
        output = scaled_dot_product_attention(query, key, value, is_causal=queries > 1, scale=scaling, enable_gqa=True)
        return output.transpose(1, 2), None

    key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    outputs, start = [], length - queries
    for block in torch.split(query, _QUERY_BLOCK, dim=2):
        first, end = max(0, start - window + 1), start + block.shape[2]
        visible = _visible(torch.arange(start, end, device=key.device), first, end, window)
        keys, values = key[:, :, first:end], value[:, :, first:end]
        if softcap:  # which the fused kernel cannot apply
            outputs.append(_weights(block, keys, visible, scaling, softcap).to(values.dtype) @ values)
        else:
            outputs.append(scaled_dot_product_attention(block, keys, values, visible, scale=scaling))
        start = end
    return torch.cat(outputs, dim=2).transpose(1, 2), None


def _visible(positions: Tensor, first: int, end: int, window: int) -> Tensor:
    distance = positions[:, None] - torch.arange(first, end, device=positions.device)
    return (distance >= 0) & (distance < window)


def _weights(queries: Tensor, keys: Tensor, visible: Tensor, scaling: float, softcap: float | None) -> Tensor:
    logits = queries.float() @ keys.float().mT * scaling
    if softcap:
        logits = torch.tanh(logits / softcap) * softcap
    return logits.masked_fill(~visible, -torch.inf).softmax(-1)
