"""Which model answers a request on an upstream, with its profile and its price."""

from functools import lru_cache

from gistline.adapters.litellm.options import LitellmOptions
from gistline.adapters.local.options import LocalOptions
from gistline.adapters.prices import listed_price
from gistline.adapters.profiles import Profiles
from gistline.policies.upstream import Target
from gistline.proxy.config import Config


class Targets:
    def __init__(self, config: Config) -> None:
        self._config, self._profiles = config, Profiles(config.profiles)
        self.of = lru_cache(maxsize=1024)(self._look_up)

    def fixed_model(self, upstream: str) -> str | None:
        """Set by the upstream, whatever a request names."""
        options = self._config.upstreams[upstream]
        if isinstance(options, LitellmOptions):
            return options.fixed_model
        return options.model if isinstance(options, LocalOptions) else None

    def _look_up(self, upstream: str, requested: str) -> Target:
        options, own = self._config.upstreams[upstream], self._config.prices
        model = self.fixed_model(upstream) or requested
        if isinstance(options, LitellmOptions) and options.model and not options.fixed_model:
            model = options.model.replace("*", requested)
        listed = None if isinstance(options, LocalOptions) else listed_price(model)
        return Target(upstream, model, self._profiles.of(model), own.get(model) or own.get(requested) or listed)
