"""Tiny random models with a byte-level tokenizer, which need no download."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

torch.set_num_threads(1)  # on several threads, the first `cos` in a process is now and then off by 1e-4

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 4096,
    "initializer_range": 0.3,  # with the default, the output barely depends on the context
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}


def tiny_tokenizer(template=CHATML, added_tokens=(), special_tokens=()):
    """One token for each byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", *special_tokens])
    backend.add_tokens(list(added_tokens))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=template
    )


def save_tiny_model(
    folder, family="llama", seed=0, *, tokenizer=None, generation=None, loader=AutoModelForCausalLM, **config
):
    """`config` overrides the model's config, and `generation` its generation config."""
    tokenizer = tiny_tokenizer() if tokenizer is None else tokenizer
    ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    settings = {"vocab_size": len(tokenizer), **ids, **_SIZES, **(_EXPERTS if "moe" in family else {}), **config}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = loader.from_config(AutoConfig.for_model(family, **settings))
    if generation:
        network.generation_config.update(**generation)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
