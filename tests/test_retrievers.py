"""Corpora in files and behind HTTP, and the files of queries and judgements."""

import asyncio
import json
import re
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import bm25s
import pytest
import yaml
from pydantic import TypeAdapter, ValidationError

from gistline.adapters.bm25 import terms
from gistline.adapters.retrievers import file_retriever
from gistline.adapters.retrievers.build import build_retriever
from gistline.adapters.retrievers.corpus import read_corpus
from gistline.adapters.retrievers.index import ARRAYS, CHECKSUM, PASSAGES, index_folder, load_index
from gistline.adapters.retrievers.indexing import ensure_index
from gistline.adapters.retrievers.judgements import read_qrels, read_queries
from gistline.adapters.retrievers.options import CorpusOptions, FileCorpus, HttpCorpus
from gistline.adapters.retrievers.query_forms import boosted, keywords, weighted_terms
from gistline.adapters.text_files import InputError
from gistline.policies.retrieval import Passage
from gistline.policies.upstream import ProxyError
from tests.support.servers import Raw, free_port

corpus_options = TypeAdapter(CorpusOptions).validate_python
PETS = {"cat": "Cats purr and nap.", "dog": "Dogs bark and nap.", "owl": "Owls hoot at night, and owls hunt."}


@pytest.fixture
def save(tmp_path):
    def save_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return save_file


@pytest.fixture
def corpus(save, tmp_path):
    def save_corpus(texts, **options):
        lines = "".join(json.dumps({"_id": key, "text": text}) + "\n" for key, text in texts.items())
        return FileCorpus(path=save("corpus.jsonl", lines), index=tmp_path / "index", **options)

    return save_corpus


def indexed(options):
    return load_index(ensure_index(options))


def ids(passages):
    return [passage.id for passage in passages]


def search(options, query="cats", original="cats", top_k=5):
    async def run():
        retriever = build_retriever("pets", options)
        try:
            return await retriever.search(query, original, top_k)
        finally:
            await retriever.close()

    return asyncio.run(run())


def answer(value):
    return Raw(json.dumps(value).encode())


def test_scores_equal_those_of_bm25s(corpus):
    reference = bm25s.BM25(k1=0.9, b=0.4)
    reference.index([terms(text) for text in PETS.values()], show_progress=False)
    expected = dict(zip(PETS, reference.get_scores(terms("owl naps owl cat")), strict=True))
    found = indexed(corpus(PETS)).search("owl naps owl cat unicorn", 5)
    assert {passage.id: passage.score for passage in found} == pytest.approx(expected)


def test_repeats_count_ties_keep_their_order_and_misses_are_left_out(corpus):
    index = indexed(corpus({**PETS, "blank": ""}))
    assert ids(index.search("dog cat", 5)) == ["cat", "dog"]
    assert ids(index.search("dog cat", 1)) == ["cat"]
    assert ids(index.search("dog dog cat", 5)) == ["dog", "cat"]
    assert index.search("unicorn", 5) == index.search("the ?", 5) == index.search("cat", 0) == []


def test_japanese_and_chinese(corpus):
    index = indexed(corpus({"ja": "吾輩は猫である。", "kana": "東京タワーに行く", "zh": "北京是中国的首都。"}))
    best = [index.search(query, 1)[0].id for query in ("猫", "ﾀﾜｰ", "中国首都", "東京")]
    assert best == ["ja", "kana", "zh", "kana"]


def test_marks_are_part_of_a_word():
    assert terms("हिन्दी भाषा। தமிழ் が й") == ["हिन्दी", "भाषा", "தமிழ்", "が", "й"]


def test_latin_accents_are_ignored_but_sent_to_other_engines():
    assert terms("Cafés cafe\u0301 İstanbul Việt 2.5") == terms("cafes cafe istanbul viet 2.5")
    assert keywords("café", "") == "café"


def test_scifact(data, tmp_path):
    measures = pytest.importorskip("ir_measures")
    folder = data / "ir" / "scifact"
    index = indexed(FileCorpus(path=folder / "corpus.jsonl", index=tmp_path))
    queries = read_queries(folder / "queries.jsonl")
    run = {key: {hit.id: hit.score for hit in index.search(query, 100)} for key, query in queries.items()}
    scores = measures.calc_aggregate([measures.nDCG @ 10, measures.R @ 100], read_qrels(folder / "qrels.tsv"), run)
    assert scores[measures.nDCG @ 10] >= 0.67
    assert scores[measures.R @ 100] >= 0.92


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.jsonl", '{"_id": "1", "title": "", "text": "Café, \\"hot\\""}\n{"_id": "2", "text": "Tea"}'),
        ("c.txt", '\ufeff{"id": 1, "contents": "Café, \\"hot\\""}\r\n\r\n{"id": 2, "contents": "Tea"}\r\n'),
        ("c.json", '[\n{"id": 1, "text": "Café, \\"hot\\""},\n{"id": 2, "text": "Tea", "title": null}]'),
        ("c.csv", 'id,text\n1,"Café, ""hot"""\n2,Tea\n'),
        ("c.csv", '\ufeffsep=;\r\nMenu;;\r\n Text ;"Doc ID";\r\n"Café, ""hot""";1;\r\n;;\r\nTea;2;\r\n'),
        ("c.csv", '1,"Café, ""hot"""\n2,Tea\n'),
        ("c.tsv", 'id\ttitle\ttext\n1\t\tCafé, "hot"\n2\t\tTea\n'),
        ("c.tsv", '1\tCafé, "hot"\t\n\n2\t"Tea"'),
    ],
)
def test_corpus_files_as_people_save_them(save, name, text):
    assert list(read_corpus(FileCorpus(path=save(name, text)))) == [("1", 'Café, "hot"'), ("2", "Tea")]


def test_quotes_in_tsv(save):
    marco = FileCorpus(path=save("marco.tsv", '1\t"Open\n2\tShut"\n'))
    assert dict(read_corpus(marco)) == {"1": '"Open', "2": 'Shut"'}
    headed = FileCorpus(path=save("headed.tsv", 'id\ttext\n1\t"Hi" she said\n2\t"Two\r\nlines"\n'))
    assert dict(read_corpus(headed)) == {"1": '"Hi" she said', "2": "Two\nlines"}


def test_named_columns_and_titles(save):
    path = save("c.csv", f"Ticket,Title,Description,text\n7,Crash,{'long ' * 40_000},other\n")
    options = FileCorpus(path=path, id_column="ticket", text_column="description")
    assert dict(read_corpus(options)) == {"7": "Crash\n" + ("long " * 40_000).strip()}


def test_a_folder_is_cut_into_passages(save, tmp_path):
    sections = [f"# Part {number}\n\n" + "A sentence of prose. " * 25 for number in range(3)]
    save("notes/a b.md", "\n\n".join(sections))
    save("notes/deep/c.TXT", "猫" * 1000)
    save("notes/.git/hidden.txt", "hidden")
    save("notes/code.py", "code")
    passages = dict(read_corpus(FileCorpus(path=tmp_path / "notes")))
    assert list(passages) == ["a%20b.md#1", "a%20b.md#2", "a%20b.md#3", "deep/c.TXT#1", "deep/c.TXT#2"]
    assert list(passages.values()) == [*map(str.strip, sections), "猫" * 700, "猫" * 300]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8(save, tmp_path):
    folder = save("notes/caf\udce9.txt", "Cats purr.").parent
    assert ids(indexed(FileCorpus(path=folder, index=tmp_path / "index")).search("cats", 1)) == ["caf%E9.txt#1"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.jsonl", '{"id": 1, "text": "a"}\n\n{"id": 2', r"c.jsonl:3: "),
        ("c.jsonl", '{"id": 1, "prose": "a"}', r"c.jsonl:1: no `text` among the keys id, prose"),
        ("c.jsonl", '{"id": 1, "text": ["a"]}', r"c.jsonl:1: `text` must be text"),
        ("c.csv", 'id,text\n1,"a\nb"\n1,c\n', r"c.csv:4: duplicate id `1`, first used at .*c.csv:2"),
        ("c.csv", "id,text\n1,a, b\n", r"c.csv:2: .* put quotes around"),
        ("c.csv", 'id,text\n1,"a\n2,b\n', r"c.csv:2: a quote is not closed"),
        ("c.csv", "id,text\n,a\n", r"c.csv:2: the id is empty"),
        ("c.csv", "id,prose\n1,a\n", r"c.csv:1: the header needs the columns `id` and `text`"),
        ("c.tsv", "1\ta\n2\n", r"c.tsv:2: expected an id and a text"),
        ("c.txt", "Some prose.\n", r"c.txt:1: expected JSON Lines"),
        ("c.csv", "id,text\n", "the corpus is empty"),
        ("c.tsv", "", "the corpus is empty"),
    ],
)
def test_a_bad_corpus_is_named_by_line(save, tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        ensure_index(FileCorpus(path=save(name, text), index=tmp_path / "index"))


@pytest.mark.parametrize("name", [PASSAGES, CHECKSUM, *(f"{array}.npy" for array in ARRAYS)])
def test_a_damaged_index_is_rebuilt(corpus, name):
    options = corpus(PETS)
    file = ensure_index(options) / name
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert load_index(file.parent) is None
    assert indexed(options).search("owl", 1)[0].text == PETS["owl"]


def test_identity_follows_content_and_settings(corpus):
    identity = indexed(corpus(PETS)).identity
    assert indexed(corpus(PETS)).identity == identity
    assert indexed(corpus(PETS, b=0.9)).identity != identity
    assert indexed(corpus({**PETS, "cat": "Cats purr and nap!"})).identity != identity


def test_workers_that_start_together_share_one_index(corpus):
    options = corpus(PETS)

    async def run():
        workers = [build_retriever("pets", options) for _ in range(3)]
        return await asyncio.gather(*(worker.search("cats", "cats", 5) for worker in workers))

    assert [ids(found) for found in asyncio.run(run())] == [["cat"]] * 3
    assert list(options.index.glob("*/*/")) == [index_folder(options)]


def test_a_kept_index_needs_no_indexer(corpus, monkeypatch):
    options = corpus(PETS)
    ensure_index(options)
    monkeypatch.setattr(file_retriever, "INDEXER", ("no-such-program",))
    assert ids(search(options)) == ["cat"]


def test_a_running_retriever_follows_its_source(corpus, monkeypatch):
    monkeypatch.setattr(file_retriever, "RECHECK_SECONDS", 0)

    async def run():
        options = corpus(PETS)
        retriever = build_retriever("pets", options)
        impatient = asyncio.create_task(retriever.search("cats", "cats", 5))
        await asyncio.sleep(0)
        impatient.cancel()
        assert ids(await retriever.search("cats", "cats", 5)) == ["cat"]
        options.path.write_text("{broken")
        with pytest.raises(ProxyError, match=r"Corpus `pets`: .*corpus.jsonl:1: ") as failure:
            await retriever.search("cats", "cats", 5)
        assert failure.value.status == 503
        corpus({"lion": "Big cats."})
        assert ids(await retriever.search("cats", "cats", 5)) == ["lion"]
        assert list(options.index.glob("*/*/")) == [index_folder(options)]
        await retriever.close()

    asyncio.run(run())


def test_a_missing_corpus_and_an_unwritable_index(corpus, save, tmp_path):
    with pytest.raises(ProxyError, match=r"absent.jsonl: No such file"):
        search(FileCorpus(path=tmp_path / "absent.jsonl", index=tmp_path))
    with pytest.raises(ProxyError, match="set `index` to a folder"):
        search(FileCorpus(path=corpus(PETS).path, index=save("a-file", "")))


def test_query_forms():
    query = "Why do cats purr? Why do cats purr? The larynx of cats, the larynx, at 25.5 Hz"
    assert weighted_terms(query) == {"cats": 3, "why": 2, "do": 2, "purr": 2, "larynx": 2, "25.5": 1, "hz": 1}
    assert keywords(query, "Hz of purr") == "hz purr cats why do larynx 25.5"
    assert boosted('title:(cats) OR "cats" -1.5* /x/') == "cats^2 title^1 1^1 5^1 x^1"
    long = " ".join(f"w{number}" for number in range(500))
    assert (len(weighted_terms(long)), len(keywords(long, "cats").split())) == (128, 32)


def test_a_query_stays_text(provider):
    query = 'cats", "size": 9} {top_k} {keywords} \\1 &admin=1#x %41+\r\nX-Evil: 猫'
    params = {"q": "{query}", "n": "{top_k}", "exact": False}
    body = {"size": "{top_k}", "any": [{"match": "about {query}"}], "short": "{keywords}", "none": None}
    provider.will(answer({"hits": []}))
    assert search(HttpCorpus(url=f"{provider.origin}/find?v=2", params=params, body=body), query, top_k=3) == []
    sent = provider.last
    assert parse_qs(urlsplit(sent.path).query) == {"v": ["2"], "q": [query], "n": ["3"], "exact": ["false"]}
    assert sent.body == {
        "size": 3,
        "any": [{"match": f"about {query}"}],
        "short": keywords(query, "cats"),
        "none": None,
    }
    assert sent.method == "POST"


def test_the_documented_opensearch_recipe(provider):
    page = (Path(__file__).parents[1] / "docs" / "retrievers.md").read_text(encoding="utf-8")
    recipe = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["corpora"]["papers"]
    options = corpus_options({**recipe, "url": provider.origin, "headers": {"Authorization": "ApiKey k"}})
    provider.will(answer({"hits": {"hits": [{"_id": "a", "_score": 2, "_source": {"title": "T", "text": "Purr"}}]}}))
    assert search(options, "cats cats purr") == [Passage("a", 2.0, "T\nPurr")]
    assert provider.last.body["query"]["query_string"]["query"] == "cats^2 purr^1"
    assert provider.last.headers["authorization"] == "ApiKey k"


def test_a_bare_list_without_scores(provider):
    hits = [{"keys": [key], "doc": {"a.b": ["One", "Two"]}} for key in (7, 8, 7, 9)]
    provider.will(answer(hits))
    options = HttpCorpus(url=provider.origin, params={"q": "{query}"}, hits="", id="keys.0", text="doc.a.b")
    assert search(options, top_k=2) == [Passage("7", 1.0, "One\nTwo"), Passage("8", 0.5, "One\nTwo")]
    assert (provider.last.method, provider.last.raw) == ("GET", b"")


async def never(request):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        (Raw(b"bad key SECRET", 401), 502, "status 401. Check `headers`"),
        (Raw(b"", 302, headers={"location": "/elsewhere"}), 502, "status 302"),
        (Raw(b"<html>SECRET"), 502, "not JSON"),
        (answer({"results": []}), 502, "no list at `hits`"),
        (answer({"hits": [5]}), 502, "no id at `id` in hit 1"),
        (answer({"hits": [{"id": 1, "score": None}]}), 502, "no number at `score`"),
        (answer({"hits": [{"id": 1, "score": 1}]}), 502, "no text at `text`"),
        (answer({"hits": [{"id": n, "score": n, "text": "a"} for n in (1, 2)]}), 502, "as distances do"),
        (never, 504, "did not answer within 0.05 seconds"),
        (None, 502, "connection to corpus `pets` failed"),
    ],
)
def test_a_failing_server(provider, reply, status, message):
    provider.will(reply)
    options = HttpCorpus(
        url=provider.origin if reply else f"http://127.0.0.1:{free_port()}",
        headers={"x-key": "SECRET"},
        params={"q": "{query}", "key": "SECRET"},
        score="score",
        timeout=0.05 if reply is never else 30,
    )
    with pytest.raises(ProxyError, match=message) as failure:
        search(options)
    assert failure.value.status == status
    assert "SECRET" not in failure.value.message + repr(options)


def test_a_bare_string_is_a_path_beside_the_config():
    assert corpus_options("c.jsonl", context={"folder": "/etc"}).path == Path("/etc/c.jsonl")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{pth: c.jsonl}", "did you mean `path`"),
        ("{path: c.jsonl, text_colum: a}", "did you mean `text_column`"),
        ("{path: c.jsonl, url: 'http://localhost'}", "either `path`"),
        ("[c.jsonl]", "must be a path"),
        ("{url: 'localhost:9200'}", "must start with http"),
        ("{url: 'http://localhost'}", "must hold `{query}`"),
        ("{url: 'http://localhost/{query}'}", "put it in `params`"),
        ("{url: 'http://localhost', headers: {q: '{query}'}}", "put it in `params` or `body`"),
        ("{url: 'http://localhost', params: {q: '{qeury}'}}", "did you mean `query`"),
        ("{url: 'http://localhost', body: {q: {query}}}", "put quotes around"),
    ],
)
def test_mistakes_in_options(text, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        corpus_options(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.jsonl", '{"_id": "1", "text": "Cats, why?"}\n{"_id": 2, "text": " dogs "}\n'),
        ("q.tsv", "1\tCats, why?\r\n\r\n2\tdogs\t\r\n"),
        ("q.tsv", "Query\tQID\nCats, why?\t1\ndogs\t2\n"),
        ("q.csv", '\ufeff"Query ID"; Question;\r\n1; Cats, why?;\r\n;;\r\n2; dogs;\r\n'),
        ("q.csv", '1,"Cats, why?"\n2,dogs\n'),
        ("q.csv", 'query\n"Cats, why?"\ndogs\n'),
        ("q.csv", '"Cats, why?"\ndogs\n'),
        ("q.txt", "Cats, why?\n\ndogs"),
    ],
)
def test_query_files_as_people_save_them(save, name, text):
    assert read_queries(save(name, text)) == {"1": "Cats, why?", "2": "dogs"}


def test_numbering_the_queries_is_never_silent(save, caplog):
    assert read_queries(save("q.csv", "id,query\n3,cats\n")) == {"3": "cats"} and not caplog.text
    assert read_queries(save("q.csv", "No.,query\n3,cats\n")) == {"1": "cats"} and "numbered from 1" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "query-id\tcorpus-id\tscore\n1\ta\t2\n1\tb\t0\n2\ta\t-1\n",
        "1 0 a 2\n1  Q0 b 0\r\n\n2 0 a -1\n2 0 a -1",
        "1\t0\ta\t2\n1\t0\tb\t0\n2\t0\ta\t-1\n",
        "\ufeffRelevance; Doc ID; QID;\r\n2,0;a;1;\r\n0;b;1;\r\n;;;\r\n-1;a;2;\r\n",
        '"1","a",2.0\n1,b,0,\n2,a,-1\n',
    ],
)
def test_judgement_files_as_people_save_them(save, text):
    assert read_qrels(save("qrels", text)) == {"1": {"a": 2, "b": 0}, "2": {"a": -1}}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_queries, "1\tcats\n2\t\n", ":2: query `2` is empty"),
        (read_queries, "1\tcats\n1\tdogs\n", ":2: duplicate id `1`, first used at .*:1"),
        (read_queries, "My queries\n1\tcats\n", ":1: expected an id and a text"),
        (read_queries, "id,prompt\n1,cats\n", ":1: the header needs"),
        (read_queries, "\n", "no queries"),
        (read_qrels, "1 0 a 1\n1 0 b 0.5\n", ":2: the relevance must be a whole number"),
        (read_qrels, "1 0 a 1\n1 0 a 2\n", ":2: `a` has another relevance"),
        (read_qrels, "1 Q0 a 1 9.5 run\n", ":1: expected `query 0 document relevance`"),
        (read_qrels, "query-id,corpus-id,score\n", "no judgements"),
    ],
)
def test_bad_queries_and_judgements_are_named_by_line(save, read, text, message):
    with pytest.raises(InputError, match=message):
        read(save("file.csv", text))
