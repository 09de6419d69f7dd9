import asyncio
import os
import sqlite3
import time

import pytest

from gistline.adapters.stores.sqlite import SqliteStore
from gistline.policies.memory import StoreError
from tests.support.agents import ChatAgent, hits, search
from tests.support.servers import one_route
from tests.test_concise import fold_first_result, recall


def test_the_same_bytes_go_upstream_after_kill_9(start, provider):
    first = start(one_route(provider), process=True)
    agent = ChatAgent(first)
    fold_first_result(agent, provider)
    agent.step(provider, recall, search("third", "More."))
    agent.fork().ask()
    first.process.kill()
    agent.proxy = start(one_route(provider), process=True)
    agent.ask()
    assert provider.last.raw == provider.received[-2].raw and "partial" in provider.last.seen.results[0]


def test_a_broken_store_lets_requests_through_and_the_audit_says_so(proxy, provider):
    agent = ChatAgent(proxy)
    fold_first_result(agent, provider)
    with sqlite3.connect(proxy.folder / "state.db") as db:
        db.execute("DROP TABLE notes")
    assert agent.ask().text == "Done."
    assert provider.last.seen.results == [hits("first"), hits("second")]
    assert proxy.audit(3)[2]["decisions"] == [{"policy": "proxy", "action": "sent_unedited", "reason": "store_failed"}]


def test_the_store_holds_no_results_and_no_keys(proxy, provider):
    fold_first_result(ChatAgent(proxy), provider)
    stored = b"".join(path.read_bytes() for path in proxy.folder.glob("state.db*"))
    assert b"Ghent" in stored and b"near the old" not in stored and b"sk-test" not in stored


def test_the_store_is_bounded_by_size_and_age(tmp_path, monkeypatch):
    async def scenario():
        store = SqliteStore(tmp_path / "state.db", max_age_days=1, max_megabytes=1)
        for number in range(2000):
            await store.append([(b"%d" % number, os.urandom(2000))])
        assert list(await store.read([b"0", b"1999"])) == [b"1999"]
        tomorrow = time.time() + 86401
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        assert not await store.read([b"1999"])
        await store.close()

    asyncio.run(scenario())
    assert (tmp_path / "state.db").stat().st_size < 1.2 * 2**20


@pytest.mark.parametrize(
    ("change", "cause"),
    [("PRAGMA user_version = 99", "newer gistline"), ("PRAGMA application_id = 1", "another program")],
)
def test_a_file_that_is_not_ours_is_refused(tmp_path, change, cause):
    asyncio.run(SqliteStore(tmp_path / "state.db", 1, 1).close())
    with sqlite3.connect(tmp_path / "state.db") as db:
        db.execute(change)
    with pytest.raises(StoreError, match=cause):
        SqliteStore(tmp_path / "state.db", 1, 1)
