"""A model's tokens as bytes, which is how both grammars and streamed text need them."""

from typing import Any

from llguidance.hf import from_tokenizer

from gistline.adapters.local.model import LoadedModel
from gistline.policies.options import as_list
from gistline.policies.upstream import ProxyError


class Vocabulary:
    def __init__(self, model: LoadedModel) -> None:
        tokenizer = self._tokenizer = model.tokenizer
        listed: Any = as_list(model.network.generation_config.eos_token_id)
        self.end_ids: list[int] = [end for end in dict.fromkeys([*listed, tokenizer.eos_token_id]) if end is not None]
        self.size: int = model.config.vocab_size
        self._known = len(tokenizer)  # models pad their vocabulary
        try:
            self.guide = from_tokenizer(tokenizer, max(self.size, self._known), self.end_ids or None)
        except ValueError as error:
            message = f"Cannot generate with the tokenizer of `{model.name}`: {str(error)[:300]}"
            raise ProxyError(503, "model_unavailable", message) from None
        added = tokenizer.added_tokens_decoder.items()
        self.controls: dict[str, int] = {token.content: id_ for id_, token in added if self.guide.is_special_token(id_)}
        """Tokens that a grammar must name, because no pattern of text matches them."""
        self._special = {id_: token.content for id_, token in added if token.special}

    def spell(self, token: int, markup: str = "") -> bytes:
        """A special token is silent unless it occurs in `markup`."""
        if token >= self._known or (token in self._special and self._special[token] not in markup):
            return b""
        return self.guide.decode_bytes([token])

    def has_dummy_space(self, first_token: int) -> bool:
        """SentencePiece starts a text with a space that is not part of it."""
        return self.spell(first_token).startswith(b" ") and not self._tokenizer.decode([first_token]).startswith(" ")
