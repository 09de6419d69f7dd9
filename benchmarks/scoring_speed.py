"""Time and memory of QRAE's scoring pass, beside two full prefills with eager attention.

python -m benchmarks.scoring_speed [--model MODEL]
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil
import torch

from gistline.adapters.local.attention import attention_rows
from gistline.adapters.local.calibration import find_calibration
from gistline.adapters.local.model import LoadedModel
from gistline.adapters.local.options import LocalOptions
from gistline.proxy.terminal import print_table

QUERY_TOKENS = 20


def ours(network, ids, heads):
    attention_rows(network, ids, heads, list(range(len(ids) - QUERY_TOKENS - 2, len(ids))))


def plain(network, ids, heads):
    network.set_attn_implementation("eager")
    for prompt in (ids, ids[:-QUERY_TOKENS]):
        output = network(torch.tensor([prompt], device=network.device), output_attentions=True, logits_to_keep=1)
        torch.stack([output.attentions[layer][0, head, -1] for layer, head in heads]).cpu()
        del output


def measure(name, way, length):
    """In a process of its own, so that its peak memory is its own."""
    model = LoadedModel(LocalOptions(model=name, device="cpu"))
    calibration = find_calibration(model.fingerprint)
    heads, ids = calibration.statistics[calibration.best].heads, torch.randint(100, 20000, (length,)).tolist()
    with torch.inference_mode():
        way(model.network, ids[:64], heads)
        before, started = psutil.Process().memory_info().rss, time.perf_counter()
        way(model.network, ids, heads)
    return time.perf_counter() - started, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 2**20


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options, rows = parser.parse_args(), []
    for way, length in [(ours, 1024), (plain, 1024), (ours, 2048), (plain, 2048), (ours, 8192)]:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, megabytes = pool.submit(measure, options.model, way, length).result()
        rows.append([way.__name__, length, f"{seconds:.2f}", round(megabytes)])
    print_table(["Way", "Tokens", "Seconds", "Peak MB above the loaded model"], rows)
