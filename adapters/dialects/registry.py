"""Every dialect, by name."""

from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.dialects.messages import MESSAGES
from gistline.adapters.dialects.responses import RESPONSES

DIALECTS: dict[str, WireDialect] = {dialect.name: dialect for dialect in (CHAT, RESPONSES, MESSAGES)}
