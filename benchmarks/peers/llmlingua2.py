"""Runs in the peers' environment. Compresses a JSON list of texts from stdin, appending each pair to the given file."""

import json
import sys

from llmlingua import PromptCompressor

MODEL = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"

if __name__ == "__main__":
    compressor = PromptCompressor(MODEL, "cpu", {"trust_remote_code": False}, use_llmlingua2=True)
    with open(sys.argv[1], "a") as pairs:
        for text in json.load(sys.stdin):
            short = compressor.compress_prompt(text, rate=0.5)["compressed_prompt"]
            print(json.dumps([text, short]), file=pairs, flush=True)
