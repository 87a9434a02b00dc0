"""The service file against systemd, and the control plane's document against OpenRPC's schema."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from referencing import Registry
from referencing.jsonschema import DRAFT7

from raven_control import Client
from raven_gateway import Gateway
from raven_kernel.testing import ScriptedModel

CACHE = Path(__file__).resolve().parents[2] / ".cache/openrpc"
PRINT = "console.log(JSON.stringify(require('@open-rpc/meta-schema').default))"


@pytest.fixture
def meta_schema():
    if not (CACHE / "node_modules/@open-rpc/meta-schema").exists():
        install = ["npm", "install", "--prefix", CACHE, "--ignore-scripts"]
        subprocess.run([*install, "@open-rpc/meta-schema@1.14.9"], check=True)
    return json.loads(subprocess.check_output(["node", "-e", PRINT], cwd=CACHE))


async def test_the_document_is_valid_openrpc(meta_schema):
    async with Gateway(model=ScriptedModel()), Client() as client:
        document = await client.call("rpc.discover")
    # That address stands for a copy of JSON Schema's draft 7, with its parts renamed.
    draft = {key: each for key, each in Draft7Validator.META_SCHEMA.items() if key != "$id"}
    draft["definitions"] = draft["definitions"] | {"JSONSchemaObject": dict(draft)}
    resource = DRAFT7.create_resource(draft)
    names = ("https://meta.json-schema.tools", "https://meta.json-schema.tools/")
    registry = Registry().with_resources((name, resource) for name in names)
    validator = Draft7Validator(meta_schema, registry=registry)
    validator.validate(document)
    document["methods"][0]["result"]["schema"] = {"type": "nothing"}
    assert not validator.is_valid(document)


@pytest.mark.parametrize("name", ["plain", "a \"b' \\ $HOME %h ; 鸦"])
def test_systemd_reads_the_unit_as_it_was_meant(cli, tmp_path, monkeypatch, name):
    assert shutil.which("systemd-analyze"), "Install systemd."
    monkeypatch.setenv("RAVEN_HOME", str(tmp_path / name))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    assert cli("gateway", "install-service", "--manager", "systemd").returncode == 0
    (unit,) = tmp_path.glob("config/systemd/user/*.service")
    verify = ["systemd-analyze", "--user", "verify", unit]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
    debug = os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    dump = subprocess.run(verify, capture_output=True, text=True, env=debug).stdout
    assert f"Environment: RAVEN_HOME={tmp_path / name}\n" in dump
    assert "TimeoutStopSec: 40s" in dump
