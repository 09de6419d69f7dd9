"""Chat templates in the style of each family, and a proxy that serves one local model."""

import openai
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.support.servers import ProxyThread
from tests.support.tiny_models import CHATML, tiny_tokenizer

_TOOLS = "{% if tools %}TOOLS {{ tools | tojson }}{% endif %}"
_ALTERNATES = (
    "{% for m in messages if m.role != 'tool' and not m.tool_calls %}"
    "{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('Roles must alternate.') }}{% endif %}"
    "{% endfor %}"
)


def _with_calls(calls):
    return _TOOLS + CHATML.replace("<|im_end|>", "{% if message.tool_calls %}" + calls + "{% endif %}<|im_end|>")


def _each(call):
    return "{% for call in message.tool_calls %}" + call + "{% endfor %}"


_NINE = "{% if call.id | length != 9 %}{{ raise_exception('Ids have nine characters.') }}{% endif %}"
_NAME, _ARGUMENTS = "{{ call.function.name }}", "{{ call.function.arguments | tojson }}"
_THINKING = (
    "{% if enable_thinking is false %}<think></think>{% elif enable_thinking %}<think>{% endif %}"
    "{% if refuse %}{{ raise_exception('No, thanks.') }}{% endif %}"
)
TOKENIZERS = {
    "hermes": tiny_tokenizer(
        _with_calls(_each("<tool_call>\n{{ call.function | tojson }}\n</tool_call>")) + _THINKING,
        added_tokens=["<tool_call>", "</tool_call>", "<think>", "</think>"],
    ),
    "llama3": tiny_tokenizer(
        _with_calls(_each('{"name": "' + _NAME + '", "parameters": ' + _ARGUMENTS + "}")),
        special_tokens=["<|python_tag|>"],
    ),
    "nemo": tiny_tokenizer(
        _ALTERNATES + _with_calls("[TOOL_CALLS][" + _each(_NINE + "{{ call.function | tojson }}") + "]"),
        special_tokens=["[TOOL_CALLS]"],
    ),
    "ministral": tiny_tokenizer(
        _with_calls(_each(f"[TOOL_CALLS]{_NAME}[ARGS]{_ARGUMENTS}")), special_tokens=["[TOOL_CALLS]", "[ARGS]"]
    ),
    "alternating": tiny_tokenizer(_ALTERNATES + CHATML),
    "plain": tiny_tokenizer(None),
}


def sentencepiece_tokenizer():
    pieces = ["▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    backend = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, [], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", chat_template=CHATML)


class LocalProxy(ProxyThread):
    def __init__(self, folder, model, **options):
        config = {
            "upstreams": {"local": {"type": "local", "model": model, "device": "cpu", **options}},
            "routes": [{"name": "local", "match": "*", "upstream": "local", "policy": "passthrough"}],
        }
        super().__init__(folder, config)
        self.model = model

    def client(self, key):
        return openai.OpenAI(base_url=self.url, api_key=key, max_retries=0, http_client=self.http)
