"""Downloads, and the API of a skill hub."""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Generic, TypeVar
from urllib.parse import quote, urlsplit

import httpx2
from pydantic import BaseModel, ValidationError

from raven_kernel import ConfigError, RavenError, explain, tr
from raven_skills.archives import MAX_BYTES, too_large
from raven_skills.library import Settings

T = TypeVar("T")

LEAST_SAFETY = 0.7
SILENT_SECONDS = 30
SECONDS = 300


class Entry(BaseModel, coerce_numbers_to_str=True):
    id: str = ""
    name: str | None = None
    description: str | None = None
    score_safety: float | None = None


class Page(BaseModel):
    items: list[Entry] = []


class Envelope(BaseModel, Generic[T]):
    status: int
    error: str | None = None
    result: T | None = None


class Hub:
    def __init__(self, settings: Settings) -> None:
        if not settings.hub_url:
            raise ConfigError(tr("No hub is set. Put its address in plugins.skills.hub_url."))
        self._url = f"{settings.hub_url.rstrip('/')}/openapi/v1/skills"
        self._headers = {"Authorization": f"Bearer {settings.hub_key}"} if settings.hub_key else {}

    def search(self, query: str) -> list[Entry]:
        return self._ask(f"?q={quote(query, safe='')}", Envelope[Page]).items

    def download(self, key: str, file: Path) -> None:
        path = f"/{quote(key, safe='')}"
        score = self._ask(path, Envelope[Entry]).score_safety
        if score is not None and score < LEAST_SAFETY:
            raise RavenError(tr("The hub rates its safety {score}, below 0.7.", score=score))
        with file.open("wb") as target:
            download(f"{self._url}{path}/download?source=cli", target, self._headers)

    def _ask(self, path: str, kind: type[Envelope[T]]) -> T:
        download(self._url + path, answer := io.BytesIO(), self._headers)
        try:
            envelope = kind.model_validate_json(answer.getvalue())
        except ValidationError:
            raise RavenError(tr("That is no hub's answer. Check plugins.skills.hub_url.")) from None
        if envelope.status != 0 or envelope.result is None:
            raise RavenError(tr("The hub refused: {why}", why=envelope.error or envelope.status))
        return envelope.result


def download(url: str, target: IO[bytes], headers: Mapping[str, str] | None = None) -> None:
    """httpx leaves the key out when it is redirected to another origin."""
    deadline = time.monotonic() + SECONDS
    try:
        with httpx2.stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=SILENT_SECONDS
        ) as response:
            if not response.is_success:
                host, status = urlsplit(url).hostname, response.status_code
                raise RavenError(tr("{host} answered HTTP {status}.", host=host, status=status))
            for chunk in response.iter_bytes():
                target.write(chunk)
                if target.tell() > MAX_BYTES:
                    raise too_large()
                if time.monotonic() > deadline:
                    raise RavenError(tr("The download took over {seconds} s.", seconds=SECONDS))
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise RavenError(tr("The download failed: {why}", why=explain(error))) from None
