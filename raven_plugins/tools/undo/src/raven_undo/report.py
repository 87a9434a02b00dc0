"""What an undo did, and what it did not."""

from dataclasses import dataclass, field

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
            return "Nothing to undo: no turn on record changed files in this workspace."
        words = f" ({self.turn['text']!r})" if self.turn["text"] else ""
        when = self.turn["time"][:16].replace("T", " ")
        lines = [f"{'Dry run' if self.dry_run else 'Undo'} for the turn of {when}{words}."]
        if self.passed_over:
            turns = f"{self.passed_over:,} later turn{'s' * (self.passed_over > 1)}"
            lines.append(f"Passed over {turns} in which no change was seen.")
        lines += self.outcome()
        if self.kept_in:
            lines.append(f"What was replaced or could not be put back is kept in {self.kept_in}")
        return "\n".join(lines)

    def outcome(self) -> list[str]:
        lists = {
            "Would put back" if self.dry_run else "Put back": self.restored,
            "Would remove" if self.dry_run else "Removed": self.removed,
            "Left alone": [f"{path} ({reason})" for path, reason in self.left.items()],
            "Changed, but not covered (ignored, too large or secret)": self.not_covered,
            "Not covered, if a command changed anything in them": self.unwatched,
        }
        lines = []
        for title, paths in lists.items():
            if paths:
                lines += [f"{title}:", *(f"- {path}" for path in paths[:MAX_NAMED])]
            if len(paths) > MAX_NAMED:
                lines.append(f"- and {len(paths) - MAX_NAMED:,} more")
        if self.gap:
            lines.append(f"Not all of the turn's changes were covered: {self.gap}.")
        if self.unseen:
            lines.append(
                "Nothing to put back: this turn's commands changed no file that is covered, "
                "but may have changed others. The next undo goes further back."
            )
        if self.overlapped:
            lines.append("Another turn ran commands at the same time; their changes may be mixed.")
        return lines or ["Its files are already as they were."]
