"""The provider's side of each dialect, written apart from the proxy's so that each checks the other."""

from tests.support.wire.base import INPUT_TOKENS, OUTPUT_TOKENS, Say, Seen, pieces, text_of
from tests.support.wire.chat import ChatWire
from tests.support.wire.messages import MessagesWire
from tests.support.wire.responses import ResponsesWire

__all__ = ["INPUT_TOKENS", "OUTPUT_TOKENS", "Say", "Seen", "pieces", "text_of", "wire_for"]


def wire_for(path, headers=None):
    endpoint = path.partition("?")[0].rpartition("/")[2]
    return {"responses": ResponsesWire, "messages": MessagesWire}.get(endpoint, ChatWire)(headers)
