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


def phrase(text: str) -> str:
    """Marks a constant that `tr` will translate later, from the catalogue of this package."""
    marked = Phrase(text)
    marked.package = _calling_package()
    return marked


def tr(text: str, /, **values: object) -> str:
    """The text from the calling package's `locale/LANGUAGE.po`, with its `{names}` filled in."""
    if (language := LANGUAGE.get()) != "en":
        package = text.package if isinstance(text, Phrase) else _calling_package()
        text = catalogue(package, language).gettext(text)
    return text.format(**values) if values else str(text)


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


def _calling_package() -> str:
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0]
