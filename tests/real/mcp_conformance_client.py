"""The client that the conformance kit starts: mcp_conformance_client.py URL

It does what a user would: writes the settings, logs in, and has Raven call each tool.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

from raven_broker import BROKER, Answer
from raven_kernel import Raven
from raven_mcp.command import mcp
from support.mcp_setup import BROWSER, configure


class Agreeable:
    """Says yes, and leaves each field of a form as it is."""

    async def ask(self, question, turn):
        return Answer(0 if question.kind == "approval" else None)


def oauth_settings(scenario, given, url):
    if scenario == "auth/basic-cimd":
        return {
            "client_metadata_url": "https://conformance-test.local/client-metadata.json",
            "redirect_uri": "http://127.0.0.1:0/callback",
        }
    if scenario == "auth/2025-03-26-oauth-metadata-backcompat":
        return {"check_issuer": False}
    if "client_id" not in given:
        return {}
    # A user is told the issuer with the client's id. The kit only publishes it.
    with urlopen(url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")) as page:
        issuer = json.load(page)["authorization_servers"][0]
    keys = {"private_key_pem": "private_key", "signing_algorithm": "algorithm"}
    keys |= {"client_id": "client_id", "client_secret": "client_secret"}
    grant = "client_credentials" if "client-credentials" in scenario else "browser"
    return {"issuer": issuer, "grant": grant, **{keys[k]: v for k, v in given.items() if k in keys}}


async def call_every_tool():
    async with Raven(only=["mcp", "broker"], listener=lambda event, turn: print(event)) as raven:
        raven.service(BROKER).attach(Agreeable())
        tools = raven.tools.toolset(raven.request("").rights).tools
        for tool in tools:
            await raven.call_tool(tool.name, **dict.fromkeys(tool.parameters["properties"], 2))


def main(url, home):
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    os.environ.update(RAVEN_HOME=str(home), BROWSER=BROWSER)
    oauth = oauth_settings(scenario, json.loads(os.getenv("MCP_CONFORMANCE_CONTEXT", "{}")), url)
    configure(home, "kit", url=url, trust=True, oauth=oauth)
    if scenario.startswith("auth/") and oauth.get("grant") != "client_credentials":
        try:
            mcp(["login", "kit"])
        except SystemExit as ended:
            if ended.code:
                raise
    asyncio.run(call_every_tool())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
