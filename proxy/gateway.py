"""Everything that a running proxy holds."""

import asyncio

from gistline.adapters import prices, tokens
from gistline.adapters.stores.sqlite import SqliteStore
from gistline.proxy.access import Access
from gistline.proxy.audit import AuditLog
from gistline.proxy.config import Config
from gistline.proxy.routes import Routes


class Gateway:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.access = Access(config)
        self.routes = Routes(config)
        self.store = SqliteStore(config.state.path, config.state.max_age_days, config.state.max_megabytes)
        self.audit = AuditLog(config.audit)

    async def start(self) -> None:
        await asyncio.gather(asyncio.to_thread(tokens.encoding), asyncio.to_thread(prices.table))
        self.routes.resources.start()

    async def aclose(self) -> None:
        await self.routes.aclose()
        await self.store.close()
        self.audit.close()
