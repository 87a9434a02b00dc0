"""A real `raven gateway` process, between a model endpoint and a webhook peer on loopback."""

import asyncio
import base64
import json
import os
import socket
import sys
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web
from standardwebhooks import Webhook

from raven_channels import serving

RAVEN = Path(sys.executable).with_name("raven")
SETTINGS = """\
model = "openai/{model}"
base_url = "{root}/v1"
context_window = 200000

[plugins.access]
owners = ["webhook:peer"]

[plugins.webhook]
port = {port}

[plugins.webhook.peers.peer]
url = "{root}/replies"
secret = "{secret}"
old_secret = "{old_secret}"

{more}
"""


def new_secret():
    return "whsec_" + base64.b64encode(os.urandom(32)).decode()


class Rig:
    """`model(body)` gives an assistant's delta; `receiver(id, data)` a status for a reply."""

    def __init__(self, model, receiver):
        self._model, self._receiver = model, receiver
        self._secret, self.old_secret = new_secret(), new_secret()
        self.process, self.model_calls = None, 0

    async def __aenter__(self):
        stack = self._stack = AsyncExitStack()
        self.home = Path(stack.enter_context(TemporaryDirectory(prefix="raven-rig-")))
        self._log = stack.enter_context((self.home / "stderr").open("ab"))
        # Bound but not listening: the gateway can take the port, and nobody else is given it.
        held = stack.enter_context(socket.socket())
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        self._port = held.getsockname()[1]
        app = web.Application(client_max_size=10**8)
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_post("/replies", self._take_reply)
        port = await stack.enter_async_context(serving(app, "127.0.0.1", 0))
        self._root = f"http://127.0.0.1:{port}"
        self._http = await stack.enter_async_context(aiohttp.ClientSession())
        stack.push_async_callback(self.kill)
        return self

    async def __aexit__(self, *error):
        await self._stack.aclose()

    @property
    def log(self):
        return (self.home / "stderr").read_text()

    def configure(self, model="scripted", more=""):
        secrets = {"secret": self._secret, "old_secret": self.old_secret}
        text = SETTINGS.format(model=model, root=self._root, port=self._port, more=more, **secrets)
        (self.home / "config.toml").write_text(text)

    async def start(self):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "RAVEN_HOME": str(self.home)}
        self.process = await asyncio.create_subprocess_exec(
            RAVEN, "gateway", env=env, stdin=asyncio.subprocess.DEVNULL, stderr=self._log
        )

    async def listening(self):
        while self.process.returncode is None:
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", self._port)).close()
                return
            await asyncio.sleep(0.02)
        raise RuntimeError(f"The gateway has ended:\n{self.log}")

    async def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                self.process.kill()
            await self.process.wait()

    async def send(self, id, conversation, text):
        """Until it is acknowledged, as a platform does."""
        data = {"conversation": conversation, "text": text}
        body, url = json.dumps({"type": "message", "data": data}), f"127.0.0.1:{self._port}/peer"
        while True:
            now = datetime.now(UTC)
            headers = {
                "webhook-id": id,
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": Webhook(self._secret).sign(id, now, body),
            }
            with suppress(aiohttp.ClientError):
                async with self._http.post(f"http://{url}", data=body, headers=headers) as answer:
                    if answer.status == 202:
                        return
                    if answer.status != 503:
                        raise RuntimeError(f"{id} got {answer.status}: {await answer.text()}")
            await asyncio.sleep(0.1)

    async def _complete(self, request):
        self.model_calls += 1
        delta = await self._model(await request.json())
        finish = "tool_calls" if "tool_calls" in delta else "stop"
        chunk = {
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
            "usage": {"prompt_tokens": request.content_length // 4, "completion_tokens": 10},
        }
        events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")

    async def _take_reply(self, request):
        payload = Webhook(self._secret).verify(await request.read(), dict(request.headers))
        status = await self._receiver(request.headers["webhook-id"], payload["data"])
        return web.Response(status=status)
