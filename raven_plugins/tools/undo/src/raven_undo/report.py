"""What an undo did, and what it did not."""

from dataclasses import dataclass, field

from raven_kernel import tr

MAX_NAMED = 20


@dataclass
class Report:
    """`turn` is `None` if there was nothing to undo. `left` gives each path's reason.

    `unseen`: the turn changed nothing that is watched, but the folders in `unwatched` changed.
    `passed_over` counts the later turns whose commands left no trace.
    """

    dry_run: bool
    turn: dict[str, str] | None = None
    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    not_covered: list[str] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)
    gap: str | None = None
    unseen: bool = False
    passed_over: int = 0
    overlapped: bool = False
    kept_in: str | None = None

    @property
    def succeeded(self) -> bool:
        return bool(self.turn) and not (self.left or self.not_covered or self.gap or self.unseen)

    def text(self) -> str:
        if not self.turn:
            return tr("Nothing to undo: no turn on record changed files in this workspace.")
        words = f" ({self.turn['text']!r})" if self.turn["text"] else ""
        turn = self.turn["time"][:16].replace("T", " ") + words
        lines = [
            tr("Dry run for the turn of {turn}.", turn=turn)
            if self.dry_run
            else tr("Undo for the turn of {turn}.", turn=turn)
        ]
        if self.passed_over == 1:
            lines.append(tr("Passed over 1 later turn in which no change was seen."))
        elif self.passed_over:
            text = tr(
                "Passed over {count:,} later turns in which no change was seen.",
                count=self.passed_over,
            )
            lines.append(text)
        lines += self.outcome()
        if self.kept_in:
            text = tr(
                "What was replaced or could not be put back is kept in {folder}",
                folder=self.kept_in,
            )
            lines.append(text)
        return "\n".join(lines)

    def outcome(self) -> list[str]:
        """The model is told too, so each line that has words of ours comes whole from `tr`."""
        lists = {
            tr("Would put back:") if self.dry_run else tr("Put back:"): self.restored,
            tr("Would remove:") if self.dry_run else tr("Removed:"): self.removed,
            tr("Left alone:"): list(self.left),
            tr("Changed, but not covered (ignored, too large or secret):"): self.not_covered,
            tr("Not covered, if a command changed anything in them:"): self.unwatched,
        }
        lines = []
        for title, paths in lists.items():
            if paths:
                lines += [title, *map(self._item, paths[:MAX_NAMED])]
            if len(paths) > MAX_NAMED:
                lines.append(tr("- and {count:,} more", count=len(paths) - MAX_NAMED))
        if self.gap:
            lines.append(tr("Not all of the turn's changes were covered: {why}.", why=self.gap))
        if self.unseen:
            text = tr(
                "Nothing to put back: this turn's commands changed no file that is covered, "
                "but may have changed others. The next undo goes further back."
            )
            lines.append(text)
        if self.overlapped:
            lines.append(
                tr("Another turn ran commands at the same time; their changes may be mixed.")
            )
        return lines or [tr("Its files are already as they were.")]

    def _item(self, path: str) -> str:
        return (
            tr("- {path} ({why})", path=path, why=self.left[path])
            if path in self.left
            else f"- {path}"
        )
