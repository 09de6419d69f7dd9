"""Everything that a running proxy holds."""

import asyncio
import logging
import threading

from gistline.adapters import prices, tokens
from gistline.adapters.stores.sqlite import SqliteStore
from gistline.policies.conversation import Json
from gistline.policies.memory import Store, StoreError
from gistline.proxy.access import Access
from gistline.proxy.audit_log import AuditLog
from gistline.proxy.config import Config, StateConfig
from gistline.proxy.routes import Routes
from gistline.proxy.traffic import Traffic

log = logging.getLogger("gistline")


def _open_store(state: StateConfig) -> Store:
    if state.url:
        from gistline.adapters.stores.redis import RedisStore  # slow to import

        return RedisStore(state.url, state.max_age_days)
    return SqliteStore(state.path, state.max_age_days, state.max_megabytes)


class Gateway:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.access = Access(config)
        self.routes = Routes(config)
        self.store = _open_store(config.state)
        self.traffic = Traffic(config.limits)
        self.audit = AuditLog(config.audit)

    async def start(self) -> None:
        await asyncio.to_thread(prices.table)
        threading.Thread(target=tokens.encoding).start()  # first needed once a reply has left
        self.routes.resources.start()

    async def reload(self, config: Config) -> None:
        """Requests in flight finish on the old routes. The state and the log stay as they were opened."""
        old, new = self.routes, Routes(config, earlier=self.routes)
        if (config.state, config.audit) != (self.config.state, self.config.audit):
            log.warning("Changes to `state` and `audit` need a restart.")
        self.config = config.model_copy(update={"state": self.config.state, "audit": self.config.audit})
        self.routes, self.access, self.traffic.limits = new, Access(config), config.limits
        new.resources.start()
        log.info("Reloaded the config.")
        await self.traffic.until_present_ones_end()
        await old.resources.close(successor=new.resources)

    async def readiness(self) -> Json:
        """Without its state the proxy still answers rightly, so that alone does not make it unready."""
        waiting, state = self.routes.resources.models_not_ready(), "ok"
        try:
            await self.store.read([b"readiness"])
        except StoreError:
            state = "unavailable"
        return {"status": "not_ready" if waiting else "ready", "models_not_ready": len(waiting), "state": state}

    async def aclose(self) -> None:
        await self.routes.aclose()
        await self.store.close()
        self.audit.close()
