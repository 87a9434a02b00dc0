"""Chooses one model among a repository's GGUF files."""

import re
from collections import defaultdict
from collections.abc import Iterable

from raven_kernel import ConfigError, tr
from raven_local.names import Repository

PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16")
PART = r"-\d{5}-of-(\d{5})(?=\.gguf$)"


def gguf_models(files: Iterable[str]) -> dict[str, list[str]]:
    """Each model's name, and its parts in order. Vision and calibration files are no models."""
    models = defaultdict(list)
    for file in sorted(files):
        if re.search(r"\.gguf$", file, re.I) and not re.search(
            r"mmproj|imatrix\.gguf$", file, re.I
        ):
            models[re.sub(PART, "", file)].append(file)
    return dict(models)


def choose(repository: Repository, models: dict[str, list[str]]) -> list[str]:
    if repository.choice:
        matches = _matching(models, repository.choice)
    else:
        preferred = (_matching(models, each) for each in PREFERRED)
        matches = next(filter(None, preferred), list(models))
    if len(matches) != 1:
        problem = tr(
            "{repository} has no {choice}.", repository=repository.name, choice=repository.choice
        )
        if matches:
            problem = tr("{repository} has several models.", repository=repository.name)
        text = tr(
            "{problem} Write local/{repository}:CHOICE, with the quantisation or the name of "
            "one of: {names}.",
            problem=problem,
            repository=repository.name,
            names=", ".join((matches or list(models))[:40]),
        )
        raise ConfigError(text)
    parts = models[matches[0]]
    if matches[0] in parts:  # It is there in one piece as well.
        return [matches[0]]
    if (numbered := re.search(PART, parts[0])) and int(numbered[1]) != len(parts):
        text = tr(
            "{repository} lacks some parts of {model}. Choose another.",
            repository=repository.name,
            model=matches[0],
        )
        raise ConfigError(text)
    return parts


def _matching(models: Iterable[str], wanted: str) -> list[str]:
    """As a whole word: Q6_K is not Q6_K_L, nor F16 BF16."""
    wanted = re.sub(PART, "", wanted)
    word = re.compile(rf"(?<![a-z0-9]){re.escape(wanted)}(?!\w)", re.I)
    return [wanted] if wanted in models else [name for name in models if word.search(name)]
