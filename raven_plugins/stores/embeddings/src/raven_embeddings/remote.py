"""An endpoint with OpenAI's embeddings API."""

import json
from collections.abc import Sequence
from contextlib import aclosing

from raven_embeddings.settings import Settings
from raven_kernel import Json, Model, ModelError, RavenError, tr
from raven_wire import Http, Vendor

VENDOR = Vendor("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL", "/embeddings")
BATCH = 64
# A text this short is not refused for its length.
SHORT = 200


class Remote:
    def __init__(self, settings: Settings) -> None:
        self._model = Model(
            model=settings.model, base_url=settings.base_url, api_key=settings.api_key
        )
        self._http = Http()
        self.name = self._model.identity

    def is_at_hand(self) -> bool:
        return False

    def check(self) -> str:
        VENDOR.endpoint(self._model)
        return tr("Texts are sent to the endpoint of {model}.", model=self._model.model)

    async def embed(self, texts: Sequence[str], seconds: float) -> list[object]:
        rows = []
        for start in range(0, len(texts), BATCH):
            rows += await self._fitted(texts[start : start + BATCH], seconds)
        return rows

    async def close(self) -> None:
        await self._http.close()

    async def _fitted(self, texts: Sequence[str], seconds: float) -> list[object]:
        """Servers do not say how many texts they take, or how long: halve what they refuse."""
        try:
            return await self._ask(texts, seconds)
        except ModelError as error:
            # llama.cpp refuses a long text with status 500.
            if error.kind not in ("bad_request", "overflow") and "too large" not in str(error):
                raise
            if half := len(texts) // 2:
                first = await self._fitted(texts[:half], seconds)
                return first + await self._fitted(texts[half:], seconds)
            if len(texts[0]) <= SHORT:
                raise
            return await self._fitted([texts[0][: len(texts[0]) // 2]], seconds)

    async def _ask(self, texts: Sequence[str], seconds: float) -> list[object]:
        endpoint = VENDOR.endpoint(self._model)
        headers = {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
        body = {"model": self._model.name, "input": list(texts), "encoding_format": "float"}
        url, content = endpoint.at("/embeddings"), json.dumps(body).encode()
        async with aclosing(self._http.events(url, headers, content, seconds)) as events:
            answer: Json = await anext(events, {})
        try:
            # Some servers leave out an index of 0.
            rows = {each.get("index", 0): each["embedding"] for each in answer["data"]}
            return [rows[index] for index in range(len(texts))]
        except (AttributeError, KeyError, TypeError):
            raise RavenError(tr("it did not give one vector of numbers for each text")) from None
