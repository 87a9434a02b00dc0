"""Turns a llama-architecture checkpoint in safetensors into a GGUF file."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from raven_kernel import ConfigError, Json, tr
from raven_local import template

DESCRIPTION_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)
QUANTISATIONS = {"Q4_0": Kind.Q4_0, "Q8_0": Kind.Q8_0, "F16": Kind.F16}
SMALL_MODEL_PARAMETERS = 1_000_000_000
ROWS_AT_ONCE = 4096
# llama.cpp knows ways of splitting text by name only. This is the one that it calls "smollm".
SPLITTERS = [
    {"type": "Digits", "individual_digits": True},
    {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
]


class Checkpoint:
    """What the small files say about a model. It refuses one that would convert wrongly."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        def read(name: str) -> Json:
            return dict(json.loads(files[name].read_bytes())) if name in files else {}

        self.config, self.tokenizer = read("config.json"), read("tokenizer.json")
        separate = files.get("chat_template.jinja")
        inline = read("tokenizer_config.json").get("chat_template")
        self.template: Any = separate.read_text("utf-8") if separate else inline
        self.rope = self.config.get("rope_parameters") or self.config.get("rope_scaling") or {}
        if obstacle := next((text for text, holds in self._needs() if not holds), None):
            raise ConfigError(obstacle)
        self.heads = self.config["num_attention_heads"]
        self.kv_heads = self.config.get("num_key_value_heads") or self.heads
        self.head_size = self.config.get("head_dim") or self.config["hidden_size"] // self.heads

    def _needs(self) -> Iterable[tuple[str, object]]:
        config, tokenizer = self.config, self.tokenizer
        kind = config.get("model_type")
        yield (
            tr("its architecture is {kind}, not llama", kind=kind or tr("not stated")),
            kind == "llama",
        )
        yield tr("it does not generate text"), config.get("architectures") == ["LlamaForCausalLM"]
        yield tr("it is quantised already"), "quantization_config" not in config
        yield tr("it has biases"), not (config.get("attention_bias") or config.get("mlp_bias"))
        yield tr("its activation is not silu"), config.get("hidden_act", "silu") == "silu"
        scaling = self.rope.get("rope_type") or self.rope.get("type")
        yield tr("it scales its rotary embeddings"), scaling in (None, "default")
        yield tr("its tokenizer is not of SmolLM's kind"), _is_smollm(tokenizer)
        yield tr("it has no chat template"), isinstance(self.template, str)

    @property
    def takes_our_template(self) -> bool:
        return template.improves_on(self.template)

    @property
    def parameters(self) -> int:
        config = self.config
        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        layers = config["num_hidden_layers"] * (attention + 3 * config["intermediate_size"])
        embeddings = config["vocab_size"] * (1 if config.get("tie_word_embeddings") else 2)
        return int(config["hidden_size"] * (layers + embeddings))

    @property
    def usual_quantisation(self) -> str:
        """Four bits cost a small model much of its skill, and save little."""
        return "Q8_0" if self.parameters < SMALL_MODEL_PARAMETERS else "Q4_0"

    def size(self, quantisation: str) -> int:
        """Roughly, in bytes, once converted."""
        weights, size = gguf.GGML_QUANT_SIZES[QUANTISATIONS[quantisation]]
        return int(1.06 * self.parameters * size / weights)


def _is_smollm(tokenizer: Json) -> bool:
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    added = (tokenizer.get("post_processor") or {}).get("special_tokens")
    return (
        tokenizer.get("model", {}).get("type") == "BPE"
        and not (tokenizer.get("normalizer") or added)
        and len(splitters) == len(SPLITTERS)
        and all(a.items() <= b.items() for a, b in zip(SPLITTERS, splitters, strict=True))
    )


def convert(
    checkpoint: Checkpoint,
    shards: Iterable[Path],
    target: Path,
    quantisation: str,
    advance: Callable[[int], None],
) -> None:
    """One tensor is in memory at a time. `advance` is told of the bytes read."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, checkpoint.config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, "llama")
    _describe_model(writer, checkpoint)
    _describe_tokenizer(writer, checkpoint)

    plan: list[tuple[str, LocalTensor, Kind]] = []
    for shard in shards:
        for original, tensor in SafetensorsLocal(shard).tensors.items():
            if original.endswith(".rotary_emb.inv_freq"):
                continue
            name = names.get_name(original, try_suffixes=(".weight",))
            if name is None or tensor.dtype not in ("BF16", "F16", "F32"):
                text = tr(
                    "its tensor {name} ({kind}) is of an unknown kind",
                    name=original,
                    kind=tensor.dtype,
                )
                raise ConfigError(text)
            kind = _kind(name, tensor.shape, QUANTISATIONS[quantisation])
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kind)
            plan.append((name, tensor, kind))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor, kind in plan:
        rows = _rows(tensor)
        if ".attn_q." in name or ".attn_k." in name:
            rows = _interleave_halves(rows, checkpoint.head_size)
        parts = (rows[at : at + ROWS_AT_ONCE] for at in range(0, len(rows), ROWS_AT_ONCE))
        writer.write_tensor_data(np.concatenate([gguf.quantize(_widen(p), kind) for p in parts]))
        advance(tensor.data_range.size)
    writer.close()


def _kind(name: str, shape: tuple[int, ...], wanted: Kind) -> Kind:
    if len(shape) == 1:
        return Kind.F32
    if shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0]:
        return Kind.F16
    if wanted == Kind.Q4_0 and name in ("token_embd.weight", "output.weight"):
        return Kind.Q8_0
    return wanted


def _rows(tensor: LocalTensor) -> NDArray[Any]:
    """numpy has no bfloat16, so that is read as integers."""
    dtype = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}[tensor.dtype]
    return np.asarray(tensor.mmap_bytes()).view(dtype).reshape(-1, tensor.shape[-1])


def _widen(rows: NDArray[Any]) -> NDArray[Any]:
    if rows.dtype.kind == "u":
        return (rows.astype(np.uint32) << 16).view(np.float32)
    return rows.astype(np.float32)


def _interleave_halves(rows: NDArray[Any], head_size: int) -> NDArray[Any]:
    """Transformers rotates a head's first half against its second; llama.cpp, neighbours."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)


def _describe_model(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(checkpoint.heads)
    writer.add_head_count_kv(checkpoint.kv_heads)
    writer.add_key_length(checkpoint.head_size)
    writer.add_value_length(checkpoint.head_size)
    writer.add_rope_dimension_count(checkpoint.head_size)
    writer.add_rope_freq_base(checkpoint.rope.get("rope_theta") or config.get("rope_theta", 1e4))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    if checkpoint.takes_our_template:
        writer.add_chat_template(template.text())
        # A small model that samples makes up paths and commands.
        writer.add_sampling_temp(0)
    else:
        writer.add_chat_template(checkpoint.template)


def _describe_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    config, tokenizer, types = checkpoint.config, checkpoint.tokenizer, gguf.TokenType
    known = {number: (text, types.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", ()):
        kind = types.CONTROL if added["special"] else types.USER_DEFINED
        known[added["id"]] = added["content"], kind
    tokens = [known.get(n, (f"[PAD{n}]", types.UNUSED)) for n in range(config["vocab_size"])]
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_add_bos_token(False)
    for name, add in (("bos", writer.add_bos_token_id), ("eos", writer.add_eos_token_id)):
        if (number := config.get(f"{name}_token_id")) is not None:
            add(number[0] if isinstance(number, list) else number)
