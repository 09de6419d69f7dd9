"""The shape of the config file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_state_path
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from gistline.adapters.litellm.options import LitellmOptions
from gistline.adapters.local.options import LocalOptions
from gistline.adapters.profiles import ProfileRule
from gistline.adapters.retrievers.options import CorpusOptions, FileCorpus, HttpCorpus
from gistline.policies.concise import ConciseOptions
from gistline.policies.options import LocalPath, Options, Strings, as_list, http_url, misplaced, suggestion
from gistline.policies.pricing import Price
from gistline.policies.prose import Selection
from gistline.policies.qrae import BM25, QraeOptions
from gistline.policies.thinkqe import ThinkQeOptions
from gistline.proxy.audit_config import AuditConfig

_DEFAULT_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


def _header_value(text: str) -> str:
    text = text.strip()
    if not text or not text.isascii() or not text.isprintable():
        raise misplaced("must be one line of ASCII text, and not empty")
    if variable := re.fullmatch(r"(?:\$|os\.environ/)([A-Z][A-Z0-9_]*)", text):
        raise misplaced(f'write an environment variable as "${{{variable[1]}}}"')
    return text


def _base_url(url: str) -> str:
    if endpoint := re.search(r"/(?:chat/completions|responses|messages)/?$", url := http_url(url)):
        raise misplaced(f"must be the URL without `{endpoint[0]}`")
    return url


def state_folder() -> Path:
    return user_state_path("gistline")


HeaderValue = Annotated[str, AfterValidator(_header_value)]
Keys = Annotated[tuple[HeaderValue, ...], BeforeValidator(as_list)]


class HttpUpstreamConfig(Options):
    type: Literal["openai", "anthropic"] = "openai"
    base_url: Annotated[str, AfterValidator(_base_url)] | None = Field(None, description="Default: the vendor's API.")
    api_key: HeaderValue | None = Field(None, repr=False, description="Without one, the client's key is forwarded.")
    headers: dict[str, HeaderValue] = Field({}, repr=False, description="Added to each call, and guarded like a key.")
    timeout: float = Field(1800, gt=0, description="Seconds of silence after which a call fails.")
    key_paths: Strings = Field(
        ("models", "models/*", "embeddings", "completions", "moderations", "messages/count_tokens"),
        description="Globs for the other paths below `/v1` that may use `api_key` and `headers`.",
    )

    @property
    def url(self) -> str:
        return self.base_url or _DEFAULT_URLS[self.type]

    @property
    def can_be_spent(self) -> bool:
        return bool(self.api_key or self.headers)


class Auto(Selection):
    type: Literal["auto"] = "auto"


class Passthrough(Options):
    type: Literal["passthrough"] = "passthrough"


def _typed(kinds: dict[str, type[Options]], default: str = "") -> BeforeValidator:
    """Picks the class by `type`. A bare name stands for that type with its defaults."""

    def pick(value: Any, info: ValidationInfo) -> Any:
        value = {"type": value} if isinstance(value, str) else value
        if isinstance(value, Options):
            return value
        if not isinstance(value, dict):
            raise misplaced(f"must be a mapping with `type`, or one of: {', '.join(sorted(kinds))}")
        kind = value.get("type", default)
        if not isinstance(kind, str) or kind not in kinds:
            problem = f"unknown type `{kind}`" if kind else "`type` is missing"
            raise misplaced(f"{problem}; {suggestion(kind, kinds)}", "type")
        return kinds[kind].model_validate(value, context=info.context)

    return BeforeValidator(pick)


UPSTREAM_TYPES: dict[str, type[Options]] = {
    "openai": HttpUpstreamConfig,
    "anthropic": HttpUpstreamConfig,
    "local": LocalOptions,
    "litellm": LitellmOptions,
}
POLICY_TYPES: dict[str, type[Options]] = {
    "auto": Auto,
    "passthrough": Passthrough,
    "concise": ConciseOptions,
    "qrae": QraeOptions,
    "thinkqe": ThinkQeOptions,
}
UpstreamConfig = Annotated[HttpUpstreamConfig | LocalOptions | LitellmOptions, _typed(UPSTREAM_TYPES, default="openai")]
PolicyConfig = Annotated[Auto | Passthrough | ConciseOptions | QraeOptions | ThinkQeOptions, _typed(POLICY_TYPES)]


class RouteConfig(Options):
    name: str = Field(description="Used in `/routes/NAME/v1`, in headers and in the audit.")
    match: Strings = Field(("*",), description="Model names or globs. The first route that matches wins.")
    upstream: str = Field(description="One of `upstreams`.")
    model: str | None = Field(None, description="Sent upstream in place of the client's model name.")
    policy: Annotated[tuple[PolicyConfig, ...], BeforeValidator(as_list)] = Field(
        (Auto(),), min_length=1, description="A name, a mapping with `type` and options, or a list applied in order."
    )
    client_keys: Keys = Field((), repr=False, description="If set, the only keys for this route.")
    shadow: float = Field(0, ge=0, le=1, description="`true`, or the share of conversations that are only estimated.")
    control: float = Field(0, ge=0, le=1, description="The share of conversations that go unchanged, for comparison.")

    @field_validator("name")
    @classmethod
    def _fits_in_a_url(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
            raise misplaced("may hold only letters, digits, `.`, `_` and `-`")
        return name

    @model_validator(mode="after")
    def _each_policy_once(self) -> Self:
        kinds = [policy.type for policy in self.policy]
        if len(kinds) > 1 and (len(set(kinds)) < len(kinds) or {"auto", "passthrough", "thinkqe"} & set(kinds)):
            raise misplaced("a list may hold only `qrae` and `concise`, each once", "policy")
        if self.shadow + self.control > 1:
            raise misplaced("`shadow` and `control` may add up to 1 at most", "control")
        if (self.shadow or self.control) and {"passthrough", "thinkqe"} & set(kinds):
            raise misplaced(f"has no meaning under `{kinds[0]}`", "shadow" if self.shadow else "control")
        return self


class StateConfig(Options):
    path: LocalPath = Field(default_factory=lambda: state_folder() / "state.db", description="The SQLite file.")
    url: str | None = Field(
        None,
        pattern=r"^(redis|rediss|valkey|valkeys|unix)://",
        repr=False,
        description="Redis or Valkey, in its place.",
    )
    max_age_days: float = Field(14, gt=0, description="Older notes are deleted.")
    max_megabytes: float = Field(512, gt=0, description="Past this size, SQLite's oldest notes are deleted.")


class Limits(Options):
    body_megabytes: float = Field(32, gt=0, description="A larger JSON request gets a 413.")
    body_seconds: float = Field(120, gt=0, description="A JSON request that takes longer to arrive gets a 408.")
    concurrent_requests: int = Field(10_000, gt=0, description="For each worker. Further ones get a 503.")
    held_megabytes: float = Field(1024, gt=0, description="Of request bodies in flight in a worker; then a 503.")
    drain_seconds: int = Field(600, ge=0, description="How long requests in flight may go on after SIGTERM.")


SECTIONS: dict[str, type[Options]] = {
    "corpora.NAME` with `path": FileCorpus,
    "corpora.NAME` with `url": HttpCorpus,
    "state": StateConfig,
    "audit": AuditConfig,
    "prices.MODEL": Price,
    "profiles": ProfileRule,
    "limits": Limits,
}


def _path_alone(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


def _path_or_url(value: object) -> object:
    return {"url": value} if isinstance(value, str) and "://" in value else _path_alone(value)


class Config(Options):
    upstreams: dict[str, UpstreamConfig] = Field(
        {"openai": HttpUpstreamConfig(), "anthropic": HttpUpstreamConfig(type="anthropic")},
        description="By name. Default: OpenAI and Anthropic, with the client's key.",
    )
    routes: tuple[RouteConfig, ...] = Field(
        (
            RouteConfig(name="claude", match=("claude*",), upstream="anthropic"),
            RouteConfig(name="default", upstream="openai"),
        ),
        min_length=1,
        description="Default: `claude*` to Anthropic and the rest to OpenAI.",
    )
    corpora: dict[str, CorpusOptions] = Field({}, description="By name, for `thinkqe`: files or a search endpoint.")
    state: Annotated[StateConfig, BeforeValidator(_path_or_url)] = Field(
        default_factory=StateConfig, description="A path, a `redis://` URL, or the keys below."
    )
    audit: Annotated[AuditConfig, BeforeValidator(_path_alone)] = Field(
        default_factory=AuditConfig, description="A path, or the keys below."
    )
    prices: dict[str, Price] = Field({}, description="By model name; these override the built-in table.")
    profiles: tuple[ProfileRule, ...] = Field((), description="These override the built-in provider profiles.")
    client_keys: Keys = Field((), repr=False, description="Needed for every route that has none of its own.")
    allowed_hosts: Strings = Field((), description="Without client keys: other names by which the proxy is reached.")
    limits: Limits = Field(Limits(), description="The keys below.")

    @model_validator(mode="after")
    def _references_exist(self) -> Self:
        if "upstreams" in self.model_fields_set and "routes" not in self.model_fields_set:
            raise misplaced("`routes` is missing: say which models go to these upstreams", "upstreams")
        names = set()
        for index, route in enumerate(self.routes):
            if route.name in names:
                raise misplaced(f"two routes are named `{route.name}`", "routes", index, "name")
            names.add(route.name)
            self._check_upstream(route.upstream, "routes", index, "upstream")
            for position, policy in enumerate(route.policy):
                if isinstance(policy, ConciseOptions) and policy.upstream:
                    self._check_upstream(policy.upstream, "routes", index, "policy", position, "upstream")
                if isinstance(policy, ThinkQeOptions) and policy.corpus and policy.corpus not in self.corpora:
                    message = f"unknown corpus `{policy.corpus}`; {suggestion(policy.corpus, self.corpora)}"
                    raise misplaced(message, "routes", index, "policy", position, "corpus")
                if isinstance(policy, QraeOptions):
                    self._check_scorer(policy.scorer, route.upstream, "routes", index, "policy", position, "scorer")
        return self

    def _check_upstream(self, name: str, *place: str | int) -> None:
        if name not in self.upstreams:
            raise misplaced(f"unknown upstream `{name}`; {suggestion(name, self.upstreams)}", *place)

    def _check_scorer(self, name: str | None, upstream: str, *place: str | int) -> None:
        local = [known for known, options in self.upstreams.items() if isinstance(options, LocalOptions)]
        if name is None and upstream not in local:
            message = f"`{upstream}` gives no attention, so `qrae` needs a `scorer`: a local model, or `bm25`"
            raise misplaced(message, *place)
        if name is not None and name not in (*local, BM25) and "/" not in name:
            raise misplaced(f"unknown scorer `{name}`; {suggestion(name, [*local, BM25])}", *place)

    @property
    def can_be_spent(self) -> bool:
        """Whether a caller with no provider key could run up a bill, use a local model or read a corpus."""
        scorers = {policy.scorer for route in self.routes for policy in route.policy if isinstance(policy, QraeOptions)}
        return bool(scorers - {BM25} or self.corpora) or any(
            upstream.can_be_spent for upstream in self.upstreams.values()
        )
