"""A model that runs on this computer: where its files are, and when they are fetched."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from raven_embeddings.settings import Settings
from raven_kernel import Notice, Raven, RavenError, in_thread, make_private_folder, tr

if TYPE_CHECKING:
    from raven_embeddings.encoder import Encoder

TOKENIZER = "tokenizer.json"
# In order of preference. The quantised one is a quarter of the size, and ranks as well.
GRAPHS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")


class Local:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings = raven, settings
        self._loading: asyncio.Task[Encoder] | None = None
        self._has_announced = False
        if settings.is_folder:
            self._folder = raven.home / Path(settings.model).expanduser()
        else:
            self._folder = raven.home / "cache" / "embeddings" / settings.model
        self.name = settings.model

    def is_at_hand(self) -> bool:
        return self._graph() is not None

    def check(self) -> str:
        if self.is_at_hand():
            return tr("The model is in {folder}.", folder=self._folder)
        if self._settings.is_folder:
            raise self._lacking(self._folder)
        return tr("{model} will be downloaded when it is first needed.", model=self._settings.model)

    async def embed(self, texts: Sequence[str], seconds: float) -> Sequence[object]:
        loading = self._loading
        if loading is None or (loading.done() and loading.exception()):
            loading = self._loading = asyncio.create_task(self._load())
            # The caller that gives up on a slow download leaves nobody to hear of its failure.
            loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        encoder = await asyncio.shield(loading)
        # A daemon thread that is inside ONNX Runtime when Python exits aborts the process.
        return await asyncio.to_thread(encoder.encode, texts)

    async def close(self) -> None:
        if loading := self._loading:
            loading.cancel()
            await asyncio.wait([loading])
        self._loading = None

    def _graph(self) -> Path | None:
        graphs = (self._folder / name for name in GRAPHS)
        has_tokenizer = (self._folder / TOKENIZER).is_file()
        return next((graph for graph in graphs if has_tokenizer and graph.is_file()), None)

    async def _load(self) -> "Encoder":
        if not self.is_at_hand() and not self._settings.is_folder:
            if not self._has_announced:
                self._has_announced = True
                text = tr(
                    "Downloading {model} from Hugging Face, to search by meaning.",
                    model=self._settings.model,
                )
                await self._raven.emit(Notice(text, "info", plugin="embeddings"))
            await in_thread(self._download)
        return await asyncio.to_thread(self._open)

    def _download(self) -> None:
        import huggingface_hub
        from huggingface_hub.utils.tqdm import disable_progress_bars

        repository = self._settings.model
        make_private_folder(self._folder)
        disable_progress_bars()
        try:
            files = huggingface_hub.list_repo_files(repository)
            graph = next((name for name in GRAPHS if name in files), None)
            if not graph or TOKENIZER not in files:
                raise self._lacking(repository)
            # The tokenizer comes last, so that it marks a finished download.
            for name in (graph, f"{graph}_data", TOKENIZER):
                if name in files:
                    huggingface_hub.hf_hub_download(repository, name, local_dir=self._folder)
        except RavenError:
            raise
        except Exception as error:
            text = tr(
                "it could not be downloaded ({why}). Check its name and the connection, or set "
                "HF_ENDPOINT to a mirror.",
                why=" ".join(str(error).split())[:200],
            )
            raise RavenError(text) from error

    def _open(self) -> "Encoder":
        # Without this, ONNX Runtime reports to its maker from the moment it is loaded.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        from raven_embeddings.encoder import Encoder

        if not (graph := self._graph()):
            raise self._lacking(self._folder)
        pooling = self._settings.pooling
        try:
            encoder = Encoder(graph, self._folder / TOKENIZER, pooling)
        except Exception as error:
            if not self._settings.is_folder:
                with suppress(OSError):  # The next try downloads it again.
                    graph.unlink()
                    (self._folder / TOKENIZER).unlink()
            text = tr("{folder} cannot be loaded: {why}", folder=self._folder, why=str(error)[:200])
            raise RavenError(text) from error
        self.name = f"{self._settings.model} {pooling} {graph.stat().st_size}"
        return encoder

    @staticmethod
    def _lacking(place: object) -> RavenError:
        text = tr(
            "{place} must hold tokenizer.json, and model.onnx or onnx/model.onnx.", place=place
        )
        return RavenError(text)
