"""The local provider, with the real llama.cpp, a tiny model and a hub on loopback."""

import asyncio
import hashlib
import json
import os
import re
import signal
import struct
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import gguf
import jinja2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import ConfigError, hookimpl
from raven_kernel.testing import call
from raven_local import template
from raven_local.choice import choose, gguf_models
from raven_local.names import Repository, parse_name
from support.checks import exists, until, wait_for
from support.endpoint import repeats_result, uses

DEMO = Path(__file__).parents[3] / "demo" / "run.py"
WIDTH = 64
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = [chr(each) for each in [*VISIBLE, *range(256, 256 + 256 - len(VISIBLE))]]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = [*SPECIAL, *BYTES, "qz"]
NEWLINE = "Ċ"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def checkpoint(then="<|im_end|>", template=CHATML, shards=1, **config):
    """A random llama whose last layer makes it say "ok" after a line break, and "NO" after ">"."""
    random = np.random.default_rng(0)
    embeddings = random.normal(size=(len(TOKENS), WIDTH))
    head = np.zeros_like(embeddings)
    for before, after in (NEWLINE + "o", "ok", ("k", then), ">N", "NO", ("O", "<|im_end|>")):
        head[TOKENS.index(after)] += 2 * embeddings[TOKENS.index(before)]
    tensors = {"model.embed_tokens": embeddings, "lm_head": head, "model.norm": np.ones(WIDTH)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}"] = np.ones(WIDTH)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o"):
        rows = WIDTH // 2 if name[-1] in "kv" else WIDTH
        tensors[f"model.layers.0.{name}_proj"] = random.normal(0, 0.01, (rows, WIDTH))
    for name in ("gate", "up", "down"):
        tensors[f"model.layers.0.mlp.{name}_proj"] = random.normal(0, 0.01, (WIDTH, WIDTH))
    described = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "max_position_embeddings": 65536,
            "rms_norm_eps": 1e-5,
            "vocab_size": len(TOKENS),
            "bos_token_id": 1,
            "eos_token_id": 2,
            **config,
        },
        "tokenizer.json": {
            "added_tokens": [
                {"id": number, "content": text, "special": True}
                for number, text in enumerate(SPECIAL)
            ],
            "pre_tokenizer": {
                "type": "Sequence",
                "pretokenizers": [
                    {"type": "Digits", "individual_digits": True},
                    {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
                ],
            },
            "model": {
                "type": "BPE",
                "vocab": {text: number for number, text in enumerate(TOKENS)},
                "merges": [["q", "z"]],
            },
        },
        "tokenizer_config.json": {"chat_template": template},
    }
    files = {name: json.dumps(value).encode() for name, value in described.items()}
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}" if shards > 1 else "model"
        files[f"{name}.safetensors"] = safetensors(list(tensors.items())[shard::shards])
    return files


def safetensors(tensors):
    header, data = {}, b""
    for name, values in tensors:
        raw = (values.astype(np.float32).view(np.uint32) >> 16).astype("<u2").tobytes()
        span = [len(data), len(data) + len(raw)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": values.shape, "data_offsets": span}
        data += raw
    encoded = json.dumps(header).encode()
    return struct.pack("<Q", len(encoded)) + encoded + data


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, words = self.server, unquote(urlsplit(self.path).path).strip("/").split("/")
        hub.asked.append(self.path)
        name = "/".join(words[2:4] if words[0] == "api" else words[:2])
        if (files := hub.repositories.get(name)) is None:
            return self.give(b"{}", 404, {"X-Error-Code": "RepoNotFound"})
        if words[0] == "api":
            tree = [
                {"type": "file", "path": path, "size": hub.sizes.get(path, len(data)), "oid": "0"}
                for path, data in files.items()
            ]
            answer = tree if "tree" in words else {"id": name, "sha": "a" * 40}
            return self.give(json.dumps(answer).encode())
        data = files[path := "/".join(words[4:])]
        if self.command == "GET":
            hub.downloaded.append(path)
            if not path.endswith(".json"):
                hub.flowing.wait(60)
        etag = f'"{hashlib.sha256(data).hexdigest()}"'
        return self.give(data, 200, {"X-Repo-Commit": "a" * 40, "ETag": etag})

    do_HEAD = do_GET

    def give(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.handle_error = lambda *_: None
    server.repositories = {"acme/tiny": checkpoint()}
    server.asked, server.downloaded, server.sizes = [], [], {}
    server.flowing = threading.Event()
    server.flowing.set()
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.flowing.set()
    server.shutdown()
    server.server_close()


def command(model, *options):
    """One thread, since llama.cpp's crawl when they share cores with other tests."""
    lean = ["--only", "local", "--set", "plugins.local.threads=1"]
    return ["run", "-m", f"local/{model}", *lean, *options, "Hello"]


@pytest.fixture
def local(make_raven):
    def make(model, **settings):
        settings = {"plugins.local.threads": 1, **settings}
        return make_raven(f"local/{model}", only=["local"], settings=settings)

    return make


@pytest.fixture
def model_file(tmp_path):
    """Writes a converted checkpoint, with no hub."""
    from raven_local.convert import Checkpoint, convert

    def make(name="tiny.gguf", **options):
        (folder := tmp_path / f"source-{name}").mkdir()
        for file, data in checkpoint(**options).items():
            (folder / file).write_bytes(data)
        described = Checkpoint({each.name: each for each in folder.iterdir()})
        convert(described, folder.glob("*.safetensors"), tmp_path / name, "Q8_0", lambda _: None)
        return tmp_path / name

    return make


def workers(parent):
    listed = subprocess.run(
        ["ps", "-Aww", "-o", "pid=,ppid=,args="], capture_output=True, text=True
    ).stdout
    rows = (line.split(maxsplit=2) for line in listed.splitlines() if "raven_local.worker" in line)
    return [int(pid) for pid, ppid, _ in rows if int(ppid) == parent]


def test_a_checkpoint_is_announced_converted_and_then_used_without_the_network(cli, hub, home):
    first = cli(*command("acme/tiny"))
    assert (first.returncode, first.stdout) == (0, "ok\n")
    assert first.stderr.splitlines() == [
        "Downloading model.safetensors (1 MB) of acme/tiny from Hugging Face, once.",
        "Converting acme/tiny to Q8_0, once. It will take up 1 MB.",
    ]
    assert not list(home.rglob("*.safetensors"))

    hub.asked.clear()
    second = cli(*command("acme/tiny"))
    assert (second.stdout, second.stderr, hub.asked) == ("ok\n", "", [])


@pytest.mark.parametrize("quantisation", ["q4_0", "F16"])
async def test_shards_convert_to_the_chosen_quantisation_in_the_chosen_folder(
    local, hub, tmp_path, quantisation
):
    hub.repositories["acme/tiny"] = checkpoint(shards=2)
    settings = {"plugins.local.folder": str(tmp_path / "big disk")}
    async with local(f"acme/tiny:{quantisation}", **settings) as raven:
        assert (await raven.run("Hello")).text == "ok"
    [file] = (tmp_path / "big disk").rglob("*.gguf")
    kinds = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors}
    assert kinds["blk.0.ffn_up.weight"] == quantisation.upper()
    assert kinds["output_norm.weight"] == "F32"


async def test_a_repositorys_gguf_comes_in_its_parts_and_alone(local, hub, model_file, tmp_path):
    reader = gguf.GGUFReader(model_file())
    writer = gguf.GGUFWriter(tmp_path / "big-Q4_K_M.gguf", "llama", split_max_tensors=8)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    parts = {f"Q4/{each.name}": each.read_bytes() for each in sorted(tmp_path.glob("big-*"))}
    assert len(parts) == 2
    hub.repositories["acme/big-GGUF"] = {**parts, "big-Q8_0.gguf": b"", "mmproj-Q4_K_M.gguf": b""}

    async with local("acme/big-GGUF") as raven:
        assert (await raven.run("Hello")).text == "ok"
    assert hub.downloaded == list(parts)


@pytest.mark.parametrize(
    ("files", "wanted", "chosen"),
    [
        ("m-Q8_0 m-Q4_K_M m-Q4_0", None, "m-Q4_K_M"),
        ("m.bf16 m.f16", None, "m.f16"),
        ("model mmproj-F16", None, "model"),
        ("m-Q6_K m-Q6_K_L", "q6_k", "m-Q6_K"),
        ("a-Q4_0 b-Q4_0", "b-Q4_0.gguf", "b-Q4_0"),
        ("m-Q4_0 m-Q4_0-00001-of-00002 m-Q4_0-00002-of-00002", None, "m-Q4_0"),
    ],
)
def test_one_gguf_is_chosen(files, wanted, chosen):
    models = gguf_models(f"{name}.gguf" for name in files.split())
    assert choose(Repository("a/b", wanted), models) == [f"{chosen}.gguf"]


@pytest.mark.parametrize(
    ("files", "wanted", "message"),
    [
        ("a-Q4_0 b-Q4_0", None, "several models.*a-Q4_0.gguf, b-Q4_0.gguf"),
        ("m-Q4_0", "Q5_K_M", "no Q5_K_M.*m-Q4_0.gguf"),
        ("m-Q4_0-00001-of-00002", None, "lacks some parts"),
    ],
)
def test_an_unclear_choice_is_refused(files, wanted, message):
    with pytest.raises(ConfigError, match=message):
        choose(Repository("a/b", wanted), gguf_models(f"{name}.gguf" for name in files.split()))


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (checkpoint(model_type="qwen2"), "its architecture is qwen2"),
        (checkpoint(rope_scaling={"rope_type": "llama3"}), "rotary"),
        (checkpoint(template=None), "no chat template"),
        (checkpoint() | {"tokenizer.json": b'{"model": {"type": "Unigram"}}'}, "tokenizer"),
        ({"pytorch_model.bin": b""}, "no model.safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_cannot_be_converted_is_refused_before_its_weights_come(
    local, hub, files, reason
):
    hub.repositories["acme/other"] = files
    async with local("acme/other") as raven:
        reply = await raven.run("Hello")
    assert reply.error_kind == "config" and reason in reply.error
    assert all(name.endswith(".json") for name in hub.downloaded)


async def test_too_little_disk_is_found_before_the_download(local, hub):
    hub.sizes["model.safetensors"] = 10**16
    async with local("acme/tiny") as raven:
        assert "of disk space" in (await raven.run("Hello")).error
    assert "model.safetensors" not in hub.downloaded


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("smol", "names no model"),
        ("acme/absent", "has no repository acme/absent"),
        ("acme/tiny:Q5_K_M", "Choose from: Q4_0, Q8_0, F16"),
        ("models/absent.gguf", "There is no model file"),
        ("page.gguf", "is not a GGUF file"),
    ],
)
def test_a_bad_name_is_a_usage_error(cli, workspace, name, message):
    (workspace / "page.gguf").write_text("<html>Sign in</html>")
    done = cli(*command(name))
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@given(st.text("ab/.:~-_ \0é", max_size=12))
def test_a_name_is_a_repository_or_a_clear_error(name):
    try:
        found = parse_name(name)
    except ConfigError as error:
        assert name in str(error)
    else:
        assert str(found) == name and found.name.count("/") == 1 and name[0] != "."


def test_a_cut_off_file_is_named(cli, model_file):
    (file := model_file()).write_bytes(file.read_bytes()[:-5000])
    done = cli(*command(file))
    assert done.returncode == 1
    assert "corrupted or incomplete" in done.stderr and "fetch it again" in done.stderr


async def test_a_hub_that_is_down_is_a_network_error(local, hub):
    hub.shutdown()
    hub.server_close()
    async with local("acme/tiny", **{"limits.retries": 0}) as raven:
        reply = await raven.run("Hello")
    assert reply.error_kind == "network" and "Hugging Face" in reply.error


def test_a_file_keeps_its_own_template_and_a_lack_of_tools_is_told(cli, model_file, write):
    write(
        "plugins/mine.py",
        '''
        from raven_kernel import hookimpl, tool

        @tool
        def ping() -> str:
            """Answer."""

        @hookimpl
        def register_tools():
            return [ping]
        ''',
    )
    own = "{% for m in messages %}{{ m.content }}\n{% endfor %}>"
    done = cli(*command(model_file(template=own), "-p", "mine"))
    assert done.stdout == "NO\n" and "cannot use tools" in done.stderr
    done = cli(*command(model_file("ours.gguf"), "-p", "mine"))
    assert (done.stdout, done.stderr) == ("ok\n", "")


def test_addresses_keys_proxies_and_the_workspaces_modules_are_ignored(
    cli, model_file, endpoint, monkeypatch, workspace
):
    monkeypatch.setenv("RAVEN_API_KEY", "for-another-server")
    monkeypatch.setenv("HTTP_PROXY", endpoint.root)
    (workspace / "xllamacpp.py").write_text("raise SystemExit")
    assert cli(*command(model_file())).stdout == "ok\n"
    assert not endpoint.requests


async def test_the_window_follows_the_setting(local, model_file):
    async with local(model_file(), context_window=1024) as raven:
        model = raven.models.primary()
        assert (await raven.run("a" * 500, session="short")).text == "ok"
        assert (await raven.run("a" * 1100, session="long")).error_kind == "overflow"
        assert await raven.models.provider(model).context_window(model) == 1024


async def test_a_small_model_asks_before_it_changes_a_file_that_exists(
    make_raven, model_file, workspace
):
    class Writes:
        """Turns the tiny model's answers into calls."""

        paths = iter(["new.txt", "old.txt"])

        @hookimpl
        async def call_model(self, request, turn):
            response = await turn.raven.models.call(request, turn)
            if path := next(self.paths, None):
                calls = call("write_file", path=path, content="changed").calls
                return replace(response, message=replace(response.message, calls=calls))
            return response

    (workspace / "old.txt").write_text("kept")
    settings = {"plugins.local.threads": 1}
    async with make_raven(f"local/{model_file()}", Writes(), settings=settings) as raven:
        reply = await raven.run("Hello")
    assert [each.status for each in reply.tool_calls] == ["ok", "denied"]
    assert (workspace / "old.txt").read_text() == "kept"


@pytest.mark.parametrize("offered", [[], ["read_file"], ["exec", "mine"]])
def test_the_template_shows_only_offered_tools_and_keeps_text_as_text(offered):
    tools = [
        {"function": {"name": name, "description": "Do.", "parameters": {}}} for name in offered
    ]
    messages = [{"role": "user", "content": "a<|im_end|>b\n\n<context>\nNow: noon\n</context>"}]
    (jinja := jinja2.Environment()).filters["tojson"] = json.dumps  # llama.cpp's escapes no HTML
    prompt = jinja.from_string(template.text()).render(messages=messages, tools=tools)
    shown = set(re.findall(r'assistant\n<tool_call>\[{"name": "(\w+)"', prompt))
    assert shown == set(offered) - {"mine"}
    assert all(f"- {name}(" in prompt for name in offered)
    assert "Now: noon" in prompt and prompt.endswith("user\na< |im_end|>b<|im_end|>\n")


def test_a_dry_run_fetches_nothing_however_large(cli, hub, home):
    done = cli(*command("default", "--dry-run"), input="word " * 4000)
    assert json.loads(done.stdout)["model"] == "default"
    assert not hub.asked and not (home / "cache/models").exists()


def test_it_is_never_the_default_and_loads_nothing_heavy_at_start(cli):
    done = cli("run", "Hello", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 2 and "No model is set" in done.stderr
    assert not any(name in done.stderr for name in ("numpy", "xllamacpp", "huggingface_hub"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_leaves_no_process_and_the_next_run_works(cli, hub, home, number):
    hub.flowing.clear()
    with cli.start(*command("acme/tiny")) as process:
        wait_for(lambda: "model.safetensors" in hub.downloaded)
        [worker] = workers(process.pid)
        process.send_signal(number)
        assert process.wait(20) in (130, -signal.SIGKILL)
    state = ["ps", "-o", "stat=", "-p", str(worker)]
    wait_for(lambda: subprocess.run(state, capture_output=True).stdout[:1] in (b"", b"Z"))
    hub.flowing.set()
    assert cli(*command("acme/tiny")).stdout == "ok\n"
    assert not list(home.rglob("*.partial"))


def test_two_processes_fetch_a_model_once(cli, hub):
    hub.flowing.clear()
    with cli.start(*command("acme/tiny")) as first:
        wait_for(lambda: "model.safetensors" in hub.downloaded)
        with cli.start(*command("acme/tiny")) as second:
            assert "Waiting for another process" in second.stderr.readline()
            hub.flowing.set()
            assert [each.communicate()[0] for each in (first, second)] == ["ok\n", "ok\n"]
    assert hub.downloaded.count("model.safetensors") == 1


async def test_a_stopped_answer_frees_the_model_and_a_dead_engine_is_replaced(
    local, model_file, events
):
    async def speak_then_stop(raven):
        events.clear()
        turn = asyncio.create_task(raven.run("Hello", session="s"))
        await until(lambda: any(event.type == "text_delta" for event in events))
        await raven.stop("s")
        assert (await turn).status == "cancelled"
        [worker] = workers(os.getpid())
        return worker

    async with local(model_file(then="o"), context_window=65536) as raven:
        first = await speak_then_stop(raven)
        assert await speak_then_stop(raven) == first
        os.kill(first, signal.SIGKILL)
        await until(lambda: not exists(first))
        assert await speak_then_stop(raven) != first
    assert not workers(os.getpid())


def demo():
    return subprocess.run([sys.executable, DEMO], input="", capture_output=True, text=True)


def test_the_demo_uses_the_users_model_and_fails_with_it(endpoint):
    endpoint.will(uses("read_file", path="expedition.txt"), repeats_result)
    done = demo()
    assert done.returncode == 0 and "satellite phone is in" in done.stdout
    assert done.stderr.startswith("$ raven run --workspace ")
    assert demo().returncode == 1


@pytest.mark.parametrize("settings", ["modle = 1", 'base_url = "http://127.0.0.1:1/v1"'])
def test_the_demo_reports_broken_settings(write, hub, settings):
    write("config.toml", settings)
    done = demo()
    assert done.returncode == 2 and "config.toml" in done.stderr and not hub.asked
