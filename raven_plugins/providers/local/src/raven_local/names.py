"""What may follow `local/` in a model's name."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from raven_kernel import ConfigError, tr

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
REPOSITORY = r"(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?::([\w./+-]{1,200}))?"


@dataclass(frozen=True)
class Repository:
    """`choice` is a quantisation, or the name of a GGUF file in it."""

    name: str
    choice: str | None = None

    def __str__(self) -> str:
        return f"{self.name}:{self.choice}" if self.choice else self.name


def parse_name(name: str) -> Path | Repository:
    path = Path(os.path.abspath(name if "\0" in name else os.path.expanduser(name)))
    found = re.fullmatch(REPOSITORY, re.sub(r"^default(?=:|$)", DEFAULT, name), re.ASCII)
    if found and (found[2] or path.suffix.lower() != ".gguf"):
        return Repository(found[1], found[2])
    if path.suffix.lower() == ".gguf" or os.path.isfile(path):
        return _checked(path, name)
    text = tr(
        "local/{name} names no model. Use local/default, local/PATH.gguf for a file, or "
        "local/OWNER/REPOSITORY[:QUANTISATION] for one on Hugging Face.",
        name=name,
    )
    raise ConfigError(text)


def _checked(path: Path, name: str) -> Path:
    if not os.path.isfile(path):
        hint = (
            " " + tr("Did you mean local//{name}?", name=name) if os.path.isfile(f"/{name}") else ""
        )
        raise ConfigError(tr("There is no model file {path}.{hint}", path=path, hint=hint))
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise ConfigError(tr("Cannot read {path}: {why}.", path=path, why=error.strerror)) from None
    if magic != b"GGUF":
        text = tr(
            "{path} is not a GGUF file. A failed download, or a clone without Git LFS, leaves "
            "such a file: fetch it again.",
            path=path,
        )
        raise ConfigError(text)
    return path
