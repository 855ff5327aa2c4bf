"""Puts this pack's templates in order. The host lists them as the file system does, which on Linux is by chance."""

import json
import sys
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

PACK = Path(__file__).parent.parent.name


@web.middleware
async def _ordered(request: web.Request, handler: Handler) -> web.StreamResponse:
    response = await handler(request)
    if request.path.removeprefix("/api") == "/workflow_templates" and isinstance(response, web.Response):
        packs = json.loads(response.text or "{}")
        packs.get(PACK, []).sort()
        response.text = json.dumps(packs)
    return response


def order_templates() -> None:
    # A script may load the nodes with no server.
    if server := getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None):
        server.app.middlewares.append(_ordered)
