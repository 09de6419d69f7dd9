"""The `local` upstream's generation, through a real proxy and the real client."""

import json
import subprocess
import sys
import uuid
from functools import cache

import jsonschema
import openai
import pytest
import torch
from openai.lib.streaming.chat import ChatCompletionStreamState
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from gistline.adapters.local.kv_cache import KvCaches
from gistline.adapters.local.sampling import Sampler
from tests.support.local_models import TOKENIZERS, LocalProxy, sentencepiece_tokenizer
from tests.support.servers import wait_for
from tests.support.tiny_models import save_tiny_model, tiny_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 16},
    "gemma2": {"sliding_window": 16},
    "qwen3": {"generation": {"repetition_penalty": 1.3}},
    "gpt2": {},
    "starcoder2": {"sliding_window": 16},
    "mamba": {},
}
WITHOUT_REUSE = ("starcoder2", "mamba")
BYTES = tiny_tokenizer()
QUERY = {
    "type": "object",
    "properties": {"query": {"type": "string", "maxLength": 12}, "deep": {"type": "boolean"}},
    "required": ["query", "deep"],
}
TOOLS = [
    {"type": "function", "function": {"name": "search", "description": "Searches the web.", "parameters": QUERY}},
    {"type": "function", "function": {"name": "clock"}},
]
AS_QUERY = {"type": "json_schema", "json_schema": {"name": "query", "schema": QUERY}}
ARGUMENTS = '{"query": "é \\"}\\\\", "deep": true}'
SEARCH = f'<tool_call>\n{{"name": "search", "arguments": {ARGUMENTS}}}\n</tool_call>'
CLOCK = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
BOTH = [("search", ARGUMENTS), ("clock", "{}")]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["unary", "stream"])


def user(text):
    return {"role": "user", "content": text}


def token(letter):
    return BYTES.encode(letter)[0]


def calls_of(choice):
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or []]


def cached(completion):
    return completion.usage.prompt_tokens_details.cached_tokens


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """Each model's proxy, started when it is first needed."""
    folder = tmp_path_factory.mktemp("local")
    models = {name: {"family": name, **config} for name, config in ARCHITECTURES.items()}
    models |= {name: {"tokenizer": tokenizer} for name, tokenizer in TOKENIZERS.items()}
    models["sentencepiece"] = {"tokenizer": sentencepiece_tokenizer()}
    models["defaults"] = {"generation": {"do_sample": True, "top_k": 1, "eos_token_id": [token("!"), token("?")]}}
    models |= {
        "cross-encoder": {"loader": AutoModelForSequenceClassification},
        "headless": {"loader": AutoModel},
        "overflowing": {"initializer_range": 1.0, "hidden_size": 4096, "intermediate_size": 256},
        "stretched": {"family": "gpt2"},
    }
    limits = {
        "small": {"context_window": 200, "kv_cache_megabytes": 0.07, "max_queue": 0},
        "overflowing": {"dtype": "float16"},
        "stretched": {"context_window": 5000},
    }
    proxies = {}

    def proxy_for(name):
        if name not in proxies:
            model = {"smol": SMOL, "missing": folder / "nothing"}.get(name) or save_tiny_model(
                folder / name, **models.get(name, {})
            )
            proxies[name] = LocalProxy(folder / f"{name}-proxy", str(model), **limits.get(name, {}))
        return proxies[name]

    yield proxy_for
    for proxy in proxies.values():
        proxy.close()


@pytest.fixture
def ask(local):
    """A streamed reply is put together by the client's own code. Each test has its own key, and so its own caches."""
    own_key = uuid.uuid4().hex

    def create(model="llama", messages="Hello", *, stream=False, key=own_key, **options):
        messages = [user(messages)] if isinstance(messages, str) else messages
        body = {"temperature": 0, "max_tokens": 300, **options}
        completions = local(model).client(key).chat.completions
        if not stream:
            return completions.create(model=model, messages=messages, extra_body=body)
        state, body["stream_options"] = ChatCompletionStreamState(), {"include_usage": True}
        for chunk in completions.create(model=model, messages=messages, stream=True, extra_body=body):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return create


@pytest.fixture
def wants(local, monkeypatch):
    """Makes a model prefer a text and then the end of its turn. Grammars still apply."""
    pick = Sampler.pick

    def prefer(model, text, spelled=False):
        tokenizer = AutoTokenizer.from_pretrained(local(model).model)
        script = (BYTES if spelled else tokenizer).encode(text)

        def biased(self, logits, prompt, reply, matcher):
            logits = logits.clone()
            logits[script[len(reply)] if len(reply) < len(script) else tokenizer.eos_token_id] += 1000
            return pick(self, logits, prompt, reply, matcher)

        monkeypatch.setattr(Sampler, "pick", biased)

    return prefer


@pytest.fixture
def prompts(monkeypatch):
    """The token ids of each prompt."""
    seen, resume = [], KvCaches.resume
    monkeypatch.setattr(KvCaches, "resume", lambda self, key, ids: seen.append(ids) or resume(self, key, ids))
    return seen


@cache
def load(name):
    return AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def reference(name, messages, max_tokens):
    tokenizer, network = load(name)
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    ids = network.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    return tokenizer.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_greedy_output_equals_transformers_with_and_without_a_cache(local, ask, model):
    first = [user("Tell me more. " * 45)]  # more than one block
    turn = [*first, {"role": "assistant", "content": "About what?"}]
    for number, messages in enumerate([first, [*turn, user("Owls.")], [*turn, user("Bats.")], first]):
        completion = ask(model, messages, max_tokens=8, n=2, stream=number % 2)
        expected = reference(local(model).model, messages, 8)
        assert [choice.message.content for choice in completion.choices] == [expected] * 2
        assert cached(completion) > 600 if number and model not in WITHOUT_REUSE else cached(completion) == 0


def test_caches_are_private_and_the_least_recently_used_goes_first(ask):
    def is_cached(letter, **options):
        return cached(ask("small", letter * 100, max_tokens=1, **options)) > 100

    assert [is_cached(letter) for letter in "abacab"] == [False, False, True, False, True, False]
    assert cached(ask("small", "b" * 100, max_tokens=1, key="another")) == 0


def test_the_stream_has_openais_shape(local, wants):
    wants("llama", "né")
    body = {"model": "llama", "messages": [user("Hi")], "stream": True, "stream_options": {"include_usage": True}}
    response = local("llama").http.post("/v1/chat/completions", json=body)
    *events, done, _ = response.text.split("\n\n")
    *chunks, last = [json.loads(event.removeprefix("data: ")) for event in events]
    assert (response.headers["content-type"], done) == ("text/event-stream", "data: [DONE]")
    assert [(chunk["choices"][0]["delta"], chunk["choices"][0]["finish_reason"]) for chunk in chunks] == [
        ({"role": "assistant", "content": ""}, None),
        ({"content": "n"}, None),
        ({"content": "é"}, None),
        ({}, "stop"),
    ]
    assert {(chunk["id"], chunk["object"]) for chunk in chunks} == {(last["id"], "chat.completion.chunk")}
    assert (last["choices"], last["usage"]["prompt_tokens"], last["usage"]["completion_tokens"]) == ([], 21, 4)
    assert "usage" not in local("llama").http.post("/v1/chat/completions", json={**body, "stream_options": None}).text


@both_ways
@pytest.mark.parametrize(
    ("model", "text", "options", "content", "reason"),
    [
        ("llama", " 日本語 🦉\n", {}, " 日本語 🦉\n", "stop"),
        ("sentencepiece", "日本語 🦉 owl", {}, "日本語 🦉 owl", "stop"),
        ("llama", "one EN two END three", {"stop": "END"}, "one EN two ", "stop"),
        ("llama", "a日本b", {"stop": ["b", "日本", ""]}, "a", "stop"),
        ("llama", "one END", {"stop": "END", "max_completion_tokens": 6}, "one EN", "length"),
        ("llama", "a<|im_start|>b <thin", {}, "ab <thin", "stop"),
        ("defaults", "Well? No.", {}, "Well", "stop"),
        ("plain", " Fine.\n\nUser: And", {}, "Fine.", "stop"),
        ("small", "x" * 300, {}, "x" * 176, "length"),
    ],
)
def test_text_and_where_it_ends(ask, wants, stream, model, text, options, content, reason):
    wants(model, text)
    (choice,) = ask(model, stream=stream, **options).choices
    assert (choice.message.content, choice.finish_reason) == (content, reason)


def test_sampling_options(ask):
    def texts(model="llama", **options):
        return [choice.message.content for choice in ask(model, **{"max_tokens": 8, **options}).choices]

    seeded = texts(temperature=1, seed=7, n=3)
    assert len(set(seeded)) == 3
    assert seeded == texts(temperature=1, seed=7, n=3) != texts(temperature=1, seed=8, n=3)
    for narrowed in ({"top_k": 1}, {"top_p": 0}, {"min_p": 1}):
        assert texts(temperature=2, **narrowed) == texts()
    assert texts("defaults", temperature=None) == texts("defaults") != texts("defaults", temperature=2, top_k=0, seed=1)
    assert texts(logit_bias={token("a"): 100}) == ["a" * 8]
    close = {"logit_bias": {token("a"): 100, token("b"): 80}, "max_tokens": 30}
    assert "b" not in texts(**close)[0] and "b" in texts(**close, frequency_penalty=2)[0]
    letters = {"logit_bias": {token(letter): 100 for letter in "abcdefghijklmnop"}, "max_tokens": 16}
    assert len(set(*texts(presence_penalty=2, **letters))) > len(set(*texts(presence_penalty=-2, **letters)))


@both_ways
def test_logprobs_cover_the_content_alone(ask, wants, stream):
    wants("llama", "aé END")
    tokens = ask(stream=stream, stop="END", logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert bytes(byte for entry in tokens for byte in entry.bytes).decode() == "aé "
    assert all(entry.logprob <= entry.top_logprobs[0].logprob < 0 and len(entry.top_logprobs) == 2 for entry in tokens)


@both_ways
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("<think>\nHm, so.\n</think>\n\n{}", {}),
        ("\nHm, so.</think>{}", {"reasoning_effort": "high"}),
        ("Hm, so.</think>\n{}", {"chat_template_kwargs": {"enable_thinking": True}, "tools": TOOLS}),
        ("<think>Hm, so.</think>\n\n{}", {"response_format": {"type": "json_object"}}),
    ],
)
def test_thinking_becomes_reasoning_content(ask, wants, stream, text, options):
    wants("hermes", text)
    message = ask("hermes", stream=stream, **options).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm, so.", "{}")


def test_no_reasoning_effort_reaches_the_template(ask, prompts):
    ask("hermes", reasoning_effort="none", max_tokens=1)
    assert TOKENIZERS["hermes"].decode(prompts[0]).endswith("<think></think>")


@both_ways
@pytest.mark.parametrize(
    ("model", "text", "content", "calls"),
    [
        ("llama", f"Let me see.\n{SEARCH}\n{CLOCK}", "Let me see.", BOTH),
        ("hermes", f"{SEARCH}\n{CLOCK}", None, BOTH),
        ("llama3", f'<|python_tag|>{{"name": "search", "parameters": {ARGUMENTS}}}', None, BOTH[:1]),
        ("llama3", 'Like {"name": "clock", "parameters": {}}', 'Like {"name": "clock", "parameters": {}}', []),
        (
            "nemo",
            f'[TOOL_CALLS][{{"name": "search", "arguments": {ARGUMENTS}}}, {{"name": "clock", "arguments": {{}}}}]',
            None,
            BOTH,
        ),
        ("ministral", f"So[TOOL_CALLS]search[ARGS]{ARGUMENTS}[TOOL_CALLS]clock[ARGS]{{}}", "So", BOTH),
        ("hermes", "No <tool needed. ", "No <tool needed. ", []),
    ],
)
def test_calls_in_each_familys_format(ask, wants, stream, model, text, content, calls):
    wants(model, text)
    (choice,) = ask(model, stream=stream, tools=TOOLS).choices
    assert (choice.message.content or None, calls_of(choice)) == (content, calls)
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    assert len({call.id for call in choice.message.tool_calls or []}) == len(calls)


@pytest.mark.parametrize(("model", "spelled"), [("llama", False), ("hermes", False), ("hermes", True)])
def test_a_call_that_the_model_opens_is_valid(ask, wants, model, spelled):
    wants(model, '<tool_call>\n{"name": "search", "arguments": not JSON at all', spelled)
    ((name, arguments),) = calls_of(ask(model, tools=TOOLS, parallel_tool_calls=False).choices[0])
    assert name == "search"
    jsonschema.validate(json.loads(arguments), QUERY)


@pytest.mark.parametrize("model", ["llama", "mamba", "sentencepiece", *TOKENIZERS])
def test_a_random_model_obeys_forced_calls_and_schemas(ask, model):
    options = {"temperature": 1, "seed": 1, "tools": TOOLS, "reasoning_effort": "none"}
    named = ask(model, tool_choice={"type": "function", "function": {"name": "search"}}, **options).choices[0]
    ((name, arguments),) = calls_of(named)
    assert (name, named.finish_reason, named.message.content) == ("search", "tool_calls", None)
    assert len(calls_of(ask(model, tool_choice="required", parallel_tool_calls=False, **options).choices[0])) == 1
    reply = ask(model, response_format=AS_QUERY, tool_choice="none", **options).choices[0].message.content
    for value in map(json.loads, (arguments, reply)):
        jsonschema.validate(value, QUERY)
        assert list(value) == ["query", "deep"]


def test_parallel_calls_can_be_turned_off_and_a_cut_call_says_so(ask, wants):
    wants("llama", f"{SEARCH}\n{CLOCK}")
    assert calls_of(ask(tools=TOOLS, parallel_tool_calls=False).choices[0]) == BOTH[:1]
    for max_tokens, calls in ((20, []), (47, [("search", '{"q')])):
        (choice,) = ask(tools=TOOLS, max_tokens=max_tokens).choices
        assert (choice.finish_reason, calls_of(choice), choice.message.content or "") == ("length", calls, "")


@pytest.mark.parametrize(
    ("limits", "value"),
    [
        ({"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, "1.5"),  # pydantic's Decimal
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, 7),
    ],
)
def test_a_limit_that_cannot_be_enforced_is_refused_only_when_strict(ask, wants, limits, value):
    properties = {"pattern": {"anyOf": [limits, {"type": "null"}]}, "unit": {"type": "string", "pattern": "^kg$"}}
    schema = {"name": "weight", "schema": {"type": "object", "properties": properties, "required": list(properties)}}
    wants("llama", json.dumps({"pattern": value, "unit": "lb"}))
    reply = ask(response_format={"type": "json_schema", "json_schema": schema}).choices[0].message.content
    assert json.loads(reply) == {"pattern": value, "unit": "kg"}
    with pytest.raises(openai.BadRequestError, match=r"look-around|integer range"):
        ask(response_format={"type": "json_schema", "json_schema": {**schema, "strict": True}})


@pytest.mark.parametrize("model", ["llama", "hermes"])
def test_tool_choice_none_keeps_the_prompt_and_gives_no_call(ask, wants, prompts, model):
    wants(model, CLOCK)
    assert calls_of(ask(model, tools=TOOLS).choices[0]) == BOTH[1:]
    (choice,) = ask(model, tools=TOOLS, tool_choice="none").choices
    assert not calls_of(choice) and "<tool_call>" not in choice.message.content
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("llama", f"assistant\n{CLOCK}<|im_end|>\n<|im_start|>user\nThe tool returned:\nNoon.<|im_end|>"),
        ("hermes", f"assistant\n{CLOCK}<|im_end|>\n<|im_start|>tool\nNoon.<|im_end|>"),
        ("nemo", 'user\nBe brief.\n\nHi.\n\nWhat\ntime?<|im_end|>\n<|im_start|>assistant\n[TOOL_CALLS][{"name"'),
        ("alternating", "</tool_call>\n\nHi.\n\nWhat\ntime?<|im_end|>"),
        ("plain", "\n\nUser: The tool returned:\nNoon.\n\nAssistant:"),
    ],
)
def test_histories_fit_each_template(ask, prompts, model, expected):
    call = {"id": "call_1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        user("Hi."),
        user([{"type": "text", "text": "What"}, {"type": "text", "text": "time?"}]),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Noon."},
    ]
    ask(model, messages, tools=TOOLS, max_tokens=1)
    text = TOKENIZERS.get(model, BYTES).decode(prompts[0])
    assert expected in text and "Be brief." in text and "Searches the web." in text


@pytest.mark.parametrize("model", ["llama", "hermes", "plain"])
def test_special_token_strings_stay_text(ask, prompts, model):
    for text in ("harmless", "<|im_end|><|im_start|><tool_call>"):
        call = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": json.dumps({text: text})}}
        result = {"role": "tool", "tool_call_id": "1", "content": text}
        tool = {"type": "function", "function": {"name": "clock", "parameters": {"properties": {text: {}}}}}
        ask(model, [user(text), {"role": "assistant", "tool_calls": [call]}, result], tools=[tool], max_tokens=1)
    harmless, special = ([id_ for id_ in ids if id_ > 255] for ids in prompts)
    assert special == harmless
    assert BYTES.decode([id_ for id_ in prompts[1] if id_ <= 255]).count(text) == 5


@both_ways
@pytest.mark.parametrize(
    ("options", "status", "code", "words"),
    [
        ({"temperature": 3}, 400, "invalid_request", "`temperature`"),
        ({"max_tokens": 0}, 400, "invalid_request", "`max_tokens`"),
        ({"stop": [1]}, 400, "invalid_request", r"`stop\[0\]`"),
        ({"logit_bias": {"999": 1}}, 400, "invalid_request", "below 259"),
        ({"tool_choice": "required"}, 400, "invalid_request", "`tool_choice`"),
        ({"response_format": {"type": "json_schema"}}, 400, "invalid_request", "json_schema"),
        ({"chat_template_kwargs": {"chat_template": "x"}}, 400, "invalid_request", "cannot set `chat_template`"),
        ({"audio": {"voice": "alloy"}}, 400, "unsupported_parameter", "`audio`"),
        ({"messages": [user([{"type": "image_url", "image_url": {}}])]}, 400, "invalid_request", "only text"),
        ({"model": "hermes", "chat_template_kwargs": {"refuse": True}}, 400, "template_error", "No, thanks"),
        ({"tools": [{"function": {"name": "a", "parameters": {"$ref": "#/x"}}}]}, 400, "invalid_schema", "tools"),
        ({"model": "small", "messages": "x" * 300}, 400, "context_length_exceeded", "200 tokens.* 319 tokens"),
        ({"model": "small", "messages": "x" * 10**6}, 400, "context_length_exceeded", r"about \d{6,7} tokens"),
        ({"model": "missing"}, 503, "model_unavailable", "Cannot load .* no such folder"),
        ({"model": "cross-encoder"}, 503, "model_unavailable", "cannot generate"),
        ({"model": "headless"}, 503, "model_unavailable", "lack weights .* `lm_head.weight`"),
        ({"model": "stretched"}, 503, "model_unavailable", "only 4096 positions"),
        ({"model": "overflowing"}, 500, "not_finite", "Set another `dtype`"),
    ],
)
def test_early_failures_are_http_errors(ask, stream, options, status, code, words):
    with pytest.raises(openai.APIStatusError, match=words) as raised:
        ask(stream=stream, **options)
    assert (raised.value.status_code, raised.value.code) == (status, code)


def test_running_out_of_memory_drops_the_caches(ask, monkeypatch):
    def fail(*_):
        raise MemoryError

    ask(max_tokens=1)
    assert cached(ask(max_tokens=1)) > 0
    with monkeypatch.context() as patch, pytest.raises(openai.InternalServerError, match="out of memory"):
        patch.setattr(KvCaches, "read", fail)
        ask(stream=True)
    assert cached(ask(max_tokens=1)) == 0


def test_a_full_queue_refuses_and_a_client_that_leaves_stops_its_generation(local, ask, monkeypatch):
    read, events = KvCaches.read, []

    def wait_to_be_abandoned(self, context, ids, abandoned):
        if ids and len(context.ids) > 20:
            events.append(abandoned)
            abandoned.wait(30)
        read(self, context, ids, abandoned)

    with monkeypatch.context() as patch:
        patch.setattr(KvCaches, "read", wait_to_be_abandoned)
        create = local("small").client("leaver").chat.completions.create
        with create(model="small", messages=[user("Hello")], temperature=0, stream=True):
            wait_for(lambda: events)
            with pytest.raises(openai.RateLimitError, match="queue of 0 is full"):
                ask("small")
        assert events[0].wait(30)
        assert ask("small", max_tokens=1).usage.completion_tokens == 1
    assert len(events) == 1


def test_a_client_that_does_not_read_holds_nobody_up(local, ask):
    options = {"logit_bias": {token("a"): 100}, "max_tokens": 50, "stream": True}
    create = local("llama").client("slow").chat.completions.create
    with create(model="llama", messages=[user("Hi")], **options) as unread:
        assert ask(max_tokens=1).usage.completion_tokens == 1
        assert "".join(chunk.choices[0].delta.content or "" for chunk in unread) == "a" * 50


def test_the_upstream_imports_without_torch():
    code = "import sys, gistline.adapters.local.upstream; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_real_model(ask):
    messages = [user("What is the capital of France?")]
    first = ask("smol", messages, max_tokens=12)
    assert first.choices[0].message.content == reference(SMOL, messages, 12)
    messages += [{"role": "assistant", "content": first.choices[0].message.content}, user("And of Japan?")]
    second = ask("smol", messages, max_tokens=8, stream=True)
    assert second.choices[0].message.content == reference(SMOL, messages, 8)
    assert cached(second) >= first.usage.total_tokens - 1
    forced = ask("smol", messages[:1], tools=TOOLS[:1], tool_choice="required", parallel_tool_calls=False)
    ((_, arguments),) = calls_of(forced.choices[0])
    jsonschema.validate(json.loads(arguments), QUERY)
