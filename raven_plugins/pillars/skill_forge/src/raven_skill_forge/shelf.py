"""Keeps each skill's record, and the skills folder in step with it. Callers hold the lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from raven_kernel import ConfigError, suggest, tr, write_private
from raven_skill_forge.record import Moment, Record
from raven_skill_forge.store import Damaged, Item, Store, damaged, read, write


class Shelf:
    def __init__(self, store: Store, now: Moment) -> None:
        self._store, self.now = store, now
        self._folder = store.folder / "skills"

    def names(self) -> list[str]:
        return sorted(file.parent.name for file in self._folder.glob("*/record.json"))

    def records(self) -> list[Record]:
        """All that can be read, with the user's changes taken in."""
        found = []
        for name in self.names():
            with suppress(Damaged), self.open(name) as record:
                found.append(record)
        return found

    def is_taken(self, name: str) -> bool:
        return os.path.lexists(self._live(name).parent)

    @contextmanager
    def open(self, name: str, *, create: bool = False) -> Iterator[Record]:
        """What the block changes is saved and published, unless it raises."""
        if not create and name not in (names := self.names()):
            text = tr(
                "The forge has made no skill {name!r}. {hint}", name=name, hint=suggest(name, names)
            )
            raise ConfigError(text)
        record = self._load(name)
        with self._saving(record):
            self._follow_the_user(record)
        with self._saving(record):
            yield record

    def _load(self, name: str) -> Record:
        file = self._folder / name / "record.json"
        record = read(file, Record) or Record(name=name)
        numbers = [each.number for each in record.revisions]
        named = {record.current, record.published, *(use.revision for use in record.uses)}
        in_order = numbers == list(range(1, len(numbers) + 1))
        if record.name != name or not in_order or not named <= {None, *numbers}:
            raise damaged(file)
        for revision in record.revisions:
            if (text := text_of(kept := file.with_name(f"{revision.number}.md"))) is None:
                why = tr("{file} is missing. Restore it, or delete its folder.", file=kept)
                raise Damaged(why)
            revision.text = text
        return record

    def _follow_the_user(self, record: Record) -> None:
        if not (record.current or record.published):
            return  # whatever has that name now is somebody else's
        file = self._live(record.name)
        if (text := text_of(file)) is None:
            if record.published and record.current:
                record.retire(self.now, "user", "removed")
            record.published = None
            return
        # After a crash, the file may be one step behind the record.
        ours = {record.revision(n).text for n in (record.current, record.published) if n}
        added = file.is_symlink() or any(each != file for each in file.parent.glob("[!.]*"))
        if text not in ours or (added and not record.is_edited):
            record.take_edit(text, self.now)
            record.published = record.current

    @contextmanager
    def _saving(self, record: Record) -> Iterator[None]:
        before, revisions, changes = record.model_dump(), len(record.revisions), len(record.changes)
        was_out = record.current or record.published
        yield
        folder, live = self._folder / record.name, self._live(record.name)
        if record.current and not was_out and os.path.lexists(live):
            text = tr("{file} is another skill. Remove or rename it first.", file=live)
            raise ConfigError(text)
        if record.published != record.current and live.is_file():
            _check_encoding(live)
        for revision in record.revisions[revisions:]:
            write_private(folder / f"{revision.number}.md", revision.text.encode())
        if record.revisions and record.model_dump() != before:
            write(folder / "record.json", record)
        if news := [each for each in record.changes[changes:] if each.by == "forge"]:
            self._store.add_news([Item(name=record.name, change=each) for each in news])
        if record.published != record.current:
            for half_written in live.parent.glob(f".{live.name}.{'[0-9a-f]' * 8}"):
                half_written.unlink()
            if record.current:
                write_private(live, record.revision(record.current).text.encode())
            else:
                live.unlink(missing_ok=True)
                with suppress(OSError):  # the user's own files stay
                    live.parent.rmdir()
            record.published = record.current
            write(folder / "record.json", record)

    def _live(self, name: str) -> Path:
        return self._store.home / "skills" / name / "SKILL.md"


def _check_encoding(file: Path) -> None:
    """The revision that was kept of such a file lacks some of its letters."""
    try:
        file.read_text("utf-8")
    except UnicodeDecodeError:
        text = tr("{file} is not UTF-8, so your edit would be lost. Convert it first.", file=file)
        raise ConfigError(text) from None


def text_of(file: Path) -> str | None:
    try:
        return file.read_text("utf-8-sig", errors="replace")
    except FileNotFoundError:
        return None
