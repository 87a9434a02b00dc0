"""Runs a sentence model with ONNX Runtime."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from tokenizers import Tokenizer

from raven_search import Vectors

MAX_TOKENS = 256
MAX_CHARACTERS = 4000
_CHINESE = "请把这份报告寄给银行"
_NOT_LATIN = re.compile(r"[^\W\d_a-zA-Z\u00aa-\u024f\u1e00-\u1eff]")
# A character of Chinese says about as much as three letters.
_MAX_FOREIGN_SHARE = 0.25


class Encoder:
    def __init__(self, graph: Path, tokenizer: Path, pooling: str) -> None:
        self._pooling = pooling
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._is_multilingual = "[UNK]" not in self._tokenizer.encode(_CHINESE).tokens
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        self._nothing = np.zeros_like(self._vector("."))

    def encode(self, texts: Sequence[str]) -> list[Vectors]:
        """One at a time: in a quantised model, a batch would make each depend on the others."""
        cut = (text[:MAX_CHARACTERS] for text in texts)
        return [self._vector(text) if self._reads(text) else self._nothing for text in cut]

    def _reads(self, text: str) -> bool:
        """To a model of English, any two Chinese texts look alike."""
        if self._is_multilingual or text.isascii():
            return True
        return len(_NOT_LATIN.findall(text)) <= _MAX_FOREIGN_SHARE * sum(map(str.isalpha, text))

    def _vector(self, text: str) -> Vectors:
        tokens = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        ((output,),) = self._session.run([self._output], {key: given[key] for key in self._inputs})
        if output.ndim == 2:
            output = output[0] if self._pooling == "cls" else output.mean(axis=0)
        return np.asarray(output, np.float32)
