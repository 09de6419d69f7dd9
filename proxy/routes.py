"""Builds each route's stack of policies over its upstream, and picks the route for a request."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from gistline.adapters import tokens
from gistline.adapters.backend import Backend, Metered, PromptModel
from gistline.adapters.dialects.base import WireDialect, wrong_shape
from gistline.adapters.http import HttpUpstream
from gistline.adapters.local.options import LocalOptions
from gistline.policies.bound_thinking import AppendOnly, ThinkingFallback
from gistline.policies.concise import Concise, ConciseOptions
from gistline.policies.conversation import Json
from gistline.policies.guard import Guard
from gistline.policies.memory import Memory, Store
from gistline.policies.options import suggestion
from gistline.policies.prose import Selection
from gistline.policies.qrae import Qrae, QraeOptions
from gistline.policies.recall import Recall
from gistline.policies.rehearsal import Rehearsal, StandInWriter
from gistline.policies.thinkqe import ThinkQe, ThinkQeOptions
from gistline.policies.upstream import Model, ProxyError, Reply, Request, Target, Upstream
from gistline.proxy.config import Auto, Config, PolicyConfig, RouteConfig
from gistline.proxy.resources import Resources
from gistline.proxy.targets import Targets

LONGEST_MODEL_NAME = 512
_KEY_VARIABLES = {"api.openai.com": "OPENAI_API_KEY", "api.anthropic.com": "ANTHROPIC_API_KEY"}


@dataclass(slots=True)
class Route:
    config: RouteConfig
    backend: Backend
    policies: list[PolicyConfig]
    rewriting: Upstream
    direct: Upstream
    rehearsal: Callable[[Reply], Upstream]
    """The policies, over a reply that the model has already given."""
    model: str | None
    """For requests that name none."""
    target: Callable[[str], Target]

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def policy(self) -> str:
        return "+".join(policy.type for policy in self.policies)

    def key_from_environment(self) -> dict[str, str]:
        """For commands, which have no client to take a key from. A vendor's key goes only to that vendor."""
        variable = _KEY_VARIABLES.get(self.backend.host, "") if isinstance(self.backend, HttpUpstream) else ""
        return {"authorization": f"Bearer {key}"} if (key := os.environ.get(variable)) else {}

    def request(self, dialect: WireDialect, body: Json, raw: bytes | None, store: Store, credential: bytes) -> Request:
        if (model := self.config.model or body.get("model") or self.model) != body.get("model"):
            body, raw = {**body, "model": model}, None
        conversation = dialect.read(body)
        return Request(
            dialect,
            body,
            conversation,
            Memory(store, credential, conversation),
            raw,
            target=self.target(body["model"]),
        )


class Routes:
    def __init__(self, config: Config, stand_in: Backend | None = None, earlier: "Routes | None" = None) -> None:
        """`stand_in` takes the place of every upstream."""
        self.resources: Resources = Resources(config, stand_in, earlier.resources if earlier else None)
        self.targets = Targets(config)
        self.all = {route.name: _build_route(route, config, self.resources, self.targets) for route in config.routes}

    def named(self, name: str) -> Route:
        if name not in self.all:
            raise ProxyError(
                404, "route_not_found", f"No route is named `{name[:100]}`; {suggestion(name[:100], self.all)}"
            )
        return self.all[name]

    def pick(self, name: str | None, model: object) -> Route:
        """The route named in the URL, else the first that matches the model."""
        route = self.named(name) if name else None
        if route and route.model and model is None:
            return route
        if type(model) is not str or not 0 < len(model) <= LONGEST_MODEL_NAME:
            raise wrong_shape(("model",), "the name of a model")
        for candidate in [route] if route else self.all.values():
            if route or any(fnmatchcase(model, pattern) for pattern in candidate.config.match):
                return candidate
        patterns = ", ".join(pattern for known in self.all.values() for pattern in known.config.match)
        raise ProxyError(404, "model_not_found", f"No route matches the model `{model}`. Routes match: {patterns}.")

    @property
    def catch_all(self) -> Route | None:
        return next((route for route in self.all.values() if "*" in route.config.match), None)

    async def aclose(self) -> None:
        await self.resources.close()


def policies_of(route: RouteConfig, config: Config) -> list[PolicyConfig]:
    if not isinstance(automatic := route.policy[0], Auto):
        return list(route.policy)
    selection = automatic.model_dump(exclude={"type"})
    if isinstance(config.upstreams[route.upstream], LocalOptions):
        return [QraeOptions(**selection)]
    return [ConciseOptions(objective="cost", **selection)]


def _build_route(route: RouteConfig, config: Config, resources: Resources, targets: Targets) -> Route:
    backend, policies = resources.backend(route.upstream), policies_of(route, config)

    def model_on(name: str, model: str | None = None) -> PromptModel:
        return PromptModel(resources.backend(name), model, name == route.upstream, partial(targets.of, name))

    def guarded(innermost: Upstream, direct: Upstream, writer: Callable[[Model], Model]) -> Upstream:
        stack = innermost
        selections = [policy for policy in policies if isinstance(policy, QraeOptions | ConciseOptions)]
        for policy in reversed(selections):
            if isinstance(policy, QraeOptions):
                stack = Qrae(stack, policy, resources.scorer(policy.scorer or route.upstream, policy))
            else:
                stack = Concise(stack, policy, writer(model_on(policy.upstream or route.upstream, policy.model)))
        return Guard(AppendOnly(stack, direct, selections[0]), direct)

    def rehearsal(reply: Reply) -> Upstream:
        writer = partial(StandInWriter, count=tokens.count)
        return guarded(Rehearsal(Recall(metered), reply), Rehearsal(metered, reply), writer)

    metered = Metered(backend)
    direct: Upstream = metered
    rewriting: Upstream = metered
    if isinstance(options := policies[0], ThinkQeOptions):
        retriever = resources.retriever(options.corpus) if options.corpus else None
        rewriting = ThinkQe(options, model_on(route.upstream), retriever, tokens.cut)
    elif isinstance(options, Selection):
        direct = ThinkingFallback(metered)
        rewriting = guarded(Recall(direct), direct, lambda model: model)
    model, target = route.model or targets.fixed_model(route.upstream), partial(targets.of, route.upstream)
    return Route(route, backend, policies, rewriting, direct, rehearsal, model, target)
