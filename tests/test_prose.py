"""Which calls count as retrieval, with no configuration."""

import json

import pytest

from gistline.adapters.dialects.chat import CHAT
from gistline.policies.prose import Selection
from tests.support.agents import hits


def reason_to_leave(name, arguments):
    call = {"id": "c", "function": {"name": name, "arguments": json.dumps(arguments)}}
    result = {"role": "tool", "tool_call_id": "c", "content": hits("any")}
    conversation = CHAT.read({"messages": [{"role": "assistant", "tool_calls": [call]}, result]})
    return Selection().reason_to_leave(conversation.current.results[0], conversation)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {"query": "x"}) for name in ("search_tool", "run_search", "file_search", "query_vector_db", "lookup")),
        ("WebSearchTool", {"input": "x"}),
        ("search", {"query": "x", "include_files": True}),
        ("get_paper", {"paper_id": "1"}),
        ("fetch", {"url": "https://example.org"}),
    ],
)
def test_retrieval(name, arguments):
    assert not reason_to_leave(name, arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {"query": "x"}) for name in ("tool_search", "search_code", "run_query", "query_database")),
        ("ask_user", {"question": "x"}),
        ("query", {"query": "SELECT body FROM tickets"}),
        ("get_document", {"document_id": "1"}),
        ("search", {"query": "x", "path": "src"}),
    ],
)
def test_not_retrieval(name, arguments):
    assert reason_to_leave(name, arguments) == "not_retrieval"
