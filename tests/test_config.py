import pytest

from gistline.proxy.cli import main
from gistline.proxy.config_file import load_config
from gistline.proxy.routes import policies_of

GOOD = """\
upstreams:
  main: {type: openai, base_url: "http://127.0.0.1:9/v1", api_key: "${TEST_KEY}"}
routes:
  - name: research
    match: "*"
    upstream: main
    policy: {type: concise, keep_last: 1}
state: state.db
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-secret\n")
    return tmp_path / "gistline.yaml"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("keep_last", "keep_lsat", ":7: routes[0].policy.keep_lsat: unknown key; did you mean `keep_last`?"),
        ("state:", "sate:", ":8: sate: unknown key; did you mean `state`?"),
        ("upstream: main", "upstream: mian", ":6: routes[0].upstream: unknown upstream `mian`; did you mean `main`?"),
        (
            "type: concise",
            "type: consise",
            ":7: routes[0].policy.type: unknown type `consise`; did you mean `concise`?",
        ),
        ("keep_last: 1", "mode: fuse", ":7: routes[0].policy.mode: unknown value `fuse`; did you mean `fused`?"),
        ("keep_last: 1", "model: small", ":7: routes[0].policy.model: needs `mode: two-stage`"),
        ("keep_last: 1", "keep_last: 2027-13-01", ":7: routes[0].policy.keep_last: must be a valid integer"),
        ("keep_last: 1", "keep_last: -1", ":7: routes[0].policy.keep_last: must be greater than or equal to 0"),
        ("    upstream: main\n", "", ":4: routes[0]: `upstream` is missing"),
        ("TEST_KEY", "UNSET_KEY", ":2: the environment variable UNSET_KEY is not set"),
        ("http://", "", ":2: upstreams.main.base_url: must start with http://"),
        ("/v1", "/v1/chat/completions", ":2: upstreams.main.base_url: must be the URL without `/chat/completions`"),
        ("${TEST_KEY}", "$TEST_KEY", ':2: upstreams.main.api_key: write an environment variable as "${TEST_KEY}"'),
        ("{type: concise, keep_last: 1}", "off", ":7: routes[0].policy: must be a mapping with `type`, or one of"),
        ("state: state.db", "state: a\nstate: b", ":9: state: this key is given twice"),
        ('"*"', "*", ":5: not valid YAML"),
        ("    match", "\tmatch", "indent with spaces"),
        (GOOD, "- a", ":1: must be a mapping"),
        (GOOD, "", "empty"),
        (GOOD, "a: &a [*a]", "aliases"),
        (GOOD, "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_names_its_line_and_key(file, capsys, old, new, expected):
    file.write_text(GOOD.replace(old, new))
    assert main(["check", str(file)]) == 1
    error = capsys.readouterr().err
    assert error.startswith(str(file)) and expected in error and "sk-secret" not in error
    assert error.count("\n") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(file, encoding):
    file.write_bytes(GOOD.replace("\n", "\r\n").encode(encoding))
    config = load_config(file)
    assert config.upstreams["main"].api_key == "sk-secret"
    assert config.state.path == file.parent / "state.db"


def test_values_mean_what_was_typed(file):
    typed = GOOD.replace('"*"', "gpt-*, o3*").replace("type: concise, keep_last: 1", "type: auto, exclude_tools: crm_*")
    file.write_text(typed + "client_keys: [0123, 1.10]")
    config = load_config(file)
    assert config.routes[0].match == ("gpt-*", "o3*") and config.client_keys == ("0123", "1.10")
    (policy,) = policies_of(config.routes[0], config)
    assert (policy.exclude_tools, policy.objective) == (("crm_*",), "cost")


def test_no_file_means_openai_and_anthropic_with_the_clients_key():
    config = load_config(None)
    assert [config.upstreams[route.upstream].url for route in config.routes] == [
        "https://api.anthropic.com",
        "https://api.openai.com/v1",
    ]
    assert not config.can_be_spent
