"""Which calls count as retrieval, with no configuration."""

import json

import pytest

from gistline.adapters.dialects.chat import CHAT
from gistline.policies.prose import Selection
from tests.support.agents import hits, passage


def reason_to_leave(name, arguments, text=None):
    call = {"id": "c", "function": {"name": name, "arguments": json.dumps(arguments)}}
    result = {"role": "tool", "tool_call_id": "c", "content": text or hits("any")}
    conversation = CHAT.read({"messages": [{"role": "assistant", "tool_calls": [call]}, result]})
    return Selection().reason_to_leave(conversation.current.results[0], conversation)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {"query": "x"}) for name in ("search_tool", "run_search", "file_search", "query_vector_db", "lookup")),
        *((name, {"query": "x"}) for name in ("mcp__web-tools__search", "search_user_manual", "search_knowledge_db")),
        ("ask_docs", {"question": "x", "langCode": "en", "source": "manual.pdf"}),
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
        *((name, {"query": "x"}) for name in ("search_tools", "search_orders", "ask_expert", "draft_article")),
        ("ask_user", {"question": "x"}),
        ("read_document", {"name": "contract.docx"}),
        ("get_document", {"documentPath": "notes"}),
        ("view", {"url": "file:///notes"}),
        ("query", {"query": "SELECT\n body\nFROM tickets"}),
        ("query", {"query": "SELECT body FROM tickets"}),
        ("get_document", {"document_id": "1"}),
        ("search", {"query": "x", "path": "src"}),
    ],
)
def test_not_retrieval(name, arguments):
    assert reason_to_leave(name, arguments) == "not_retrieval"


def test_web_hits_count_despite_their_metadata():
    details = {f"attribute_{number}": False for number in range(12)}
    found = [{"url": f"https://example.org/{n}", "description": passage(n), **details} for n in range(6)]
    assert not reason_to_leave("search", {"query": "x"}, json.dumps(found))
