"""The least that a proxy on FastAPI and aiohttp can do: it parses nothing and records nothing."""

import sys
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse


@asynccontextmanager
async def lifespan(_):
    async with aiohttp.ClientSession(sys.argv[2], connector=aiohttp.TCPConnector(limit=0)) as session:
        yield {"session": session}


app = FastAPI(lifespan=lifespan)


@app.post("/v1/{path:path}")
async def relay(request: Request):
    response = await request.state.session.post(request.url.path, data=await request.body())
    if response.content_type == "text/event-stream":
        return StreamingResponse(response.content.iter_any(), media_type=response.content_type)
    return Response(await response.read(), response.status, media_type=response.content_type)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
