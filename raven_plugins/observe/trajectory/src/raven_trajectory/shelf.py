"""The bundles that are saved in the home."""

import re
import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from raven_kernel import well_formed
from raven_trajectory.bundle import MANIFEST, Bundle, Manifest
from raven_trajectory.ledger import locked, state_folder


class Shelf:
    def __init__(self, home: Path) -> None:
        self._folder = state_folder(home) / "bundles"

    def place(self, attempt_id: str) -> Path:
        return self._folder / plain_name(attempt_id)

    def manifests(self) -> dict[str, Manifest]:
        found: dict[str, Manifest] = {}
        if not self._folder.is_dir():
            return found
        with locked(self._folder):
            for old in self._folder.glob(".*.old"):
                # A renewal that was cut short.
                if not (place := old.with_name(old.stem[1:])).exists():
                    old.rename(place)
            for place in self._folder.glob("[!.]*"):
                with suppress(OSError, ValueError):
                    manifest = Manifest.model_validate_json((place / MANIFEST).read_bytes())
                    if self.place(manifest.attempt_id) == place:
                        found[manifest.attempt_id] = manifest
        return found

    def load(self, attempt_id: str) -> Bundle:
        with locked(self._folder):
            return Bundle.load(self.place(attempt_id))

    def put(self, bundle: Bundle) -> Path:
        """The one that it renews is kept until the new one is whole."""
        place = self.place(bundle.manifest.attempt_id)
        new, old = (place.with_name(f".{place.name}.{age}") for age in ("new", "old"))
        with locked(self._folder):
            shutil.rmtree(new, ignore_errors=True)
            bundle.write(new)
            if place.exists():
                shutil.rmtree(old, ignore_errors=True)
                place.rename(old)
            new.rename(place)
            shutil.rmtree(old, ignore_errors=True)
        return place


def plain_name(attempt_id: str) -> str:
    """Whoever submits a turn chooses its id, so only a plain one names a file."""
    plain = re.fullmatch(r"[0-9a-z][0-9a-z_-]{0,63}", attempt_id)
    return attempt_id if plain else f"_{digest(attempt_id)}"


def digest(text: str) -> str:
    """As long as a trace's id, once a letter is put before it."""
    return sha256(well_formed(text).encode()).hexdigest()[:15]
