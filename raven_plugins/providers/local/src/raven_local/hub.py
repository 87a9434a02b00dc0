"""One revision of a repository on Hugging Face."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm  # type: ignore[import-untyped]

from raven_kernel import ConfigError, ModelError, tr
from raven_local.progress import Progress


class Hub:
    """`sizes` has every file's name. Downloads go to `folder`."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        with self._explained():
            self._revision = huggingface_hub.model_info(name, timeout=30).sha
            tree = huggingface_hub.list_repo_tree(name, recursive=True, revision=self._revision)
            self.sizes = {e.path: e.size for e in tree if isinstance(e, huggingface_hub.RepoFile)}
        # The client never takes up a file that a killed process left.
        for leftover in folder.rglob("*.incomplete"):
            leftover.unlink()

    def cached(self, file: str) -> Path | None:
        """The file in Hugging Face's own cache, if another program has put it there."""
        found = huggingface_hub.try_to_load_from_cache(self.name, file, revision=self._revision)
        return Path(found) if isinstance(found, str) else None

    def missing_bytes(self, files: Collection[str]) -> int:
        absent = (each for each in files if not (self.folder / each).exists())
        return sum(self.sizes[each] for each in absent)

    def download(self, file: str, progress: Progress | None = None) -> Path:
        class Bar(tqdm):  # type: ignore[misc]
            def __init__(self, **options: Any) -> None:
                super().__init__(total=options.get("total"), disable=True)

            def update(self, n: float | None = 1) -> None:
                if progress and n:
                    progress.advance(int(n))

            def update_transfer(self, n: float) -> None:
                """Without these two, a Xet download opens a second bar, and counts twice."""

            def set_transfer_postfix_str(self, text: str, refresh: bool = True) -> None:
                pass

        with self._explained():
            path = huggingface_hub.hf_hub_download(
                self.name, file, revision=self._revision, local_dir=self.folder, tqdm_class=Bar
            )
        return Path(path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except errors.GatedRepoError:
            text = tr(
                "{repository} is gated. Accept its terms on Hugging Face, and set HF_TOKEN.",
                repository=self.name,
            )
            raise ConfigError(text) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            text = tr(
                "Hugging Face has no repository {repository}. "
                "Check the name, or set HF_TOKEN if it is private.",
                repository=self.name,
            )
            raise ConfigError(text) from None
        except errors.OfflineModeIsEnabled:
            text = tr(
                "{repository} is not here yet. Unset HF_HUB_OFFLINE to fetch it.",
                repository=self.name,
            )
            raise ConfigError(text) from None
        except (httpx2.HTTPError, errors.LocalEntryNotFoundError) as error:
            detail = tr(
                "fetching {repository} from Hugging Face: {why}",
                repository=self.name,
                why=" ".join(str(error).split())[:300],
            )
            if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (
                401,
                403,
            ):
                text = tr(
                    "Access was denied when {detail} Check the name and HF_TOKEN.", detail=detail
                )
                raise ConfigError(text) from None
            raise ModelError("network", detail) from None
