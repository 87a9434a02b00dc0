"""What Raven itself says to people, in their language. What it says to a model stays English."""

import gettext
import io
import sys
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Literal

Language = Literal["en", "zh"]
LANGUAGE: ContextVar[str] = ContextVar("language", default="en")
KERNEL = "raven_kernel"


class Phrase(str):
    package: str


class Translation(str):
    """Keeps its English, in case it goes on to a model, a log or a store."""

    english: str

    def __str__(self) -> str:
        return self  # so that `str(error)` keeps it too


def phrase(text: str) -> str:
    """Marks a constant that `tr` will translate later, from the catalogue of this package."""
    marked = Phrase(text)
    marked.package = _calling_package()
    return marked


def tr(text: str, /, **values: object) -> str:
    """The text from the calling package's `locale/LANGUAGE.po`, with its `{names}` filled in."""
    if (language := LANGUAGE.get()) == "en" or not text:
        return _filled(text, values)
    package = text.package if isinstance(text, Phrase) else _calling_package()
    said = Translation(_filled(catalogue(package, language).gettext(text), values))
    originals = {name: getattr(str(value), "english", value) for name, value in values.items()}
    said.english = _filled(text, originals)
    return said


def english(said: object) -> str:
    """The original of what `tr` gave, or of an error that was raised with it."""
    return text.english if isinstance(text := str(said), Translation) else text


@cache
def catalogue(package: str, language: str) -> gettext.NullTranslations:
    """Read from the source file, so that no compiled copy can fall behind it."""
    import polib

    folders = getattr(sys.modules.get(package), "__path__", ())
    files = (Path(folder, "locale", f"{language}.po") for folder in folders)
    found = gettext.NullTranslations()
    if file := next(filter(Path.is_file, files), None):
        found = gettext.GNUTranslations(io.BytesIO(polib.pofile(str(file)).to_binary()))
    if package != KERNEL:
        found.add_fallback(catalogue(KERNEL, language))
    return found


def _filled(text: str, values: dict[str, object]) -> str:
    return text.format(**values) if values else str(text)


def _calling_package() -> str:
    module = sys._getframe(2).f_globals  # under `python -m`, its name is `__main__`
    return str(module.get("__package__") or module.get("__name__")).partition(".")[0]
