"""Separates the reasoning that some models put before their answer, in <think> tags."""

OPEN, CLOSE = "<think>", "</think>"


class ThinkTags:
    """Only a tag at the very start counts; a later one is part of the answer."""

    def __init__(self) -> None:
        self._state = "start"
        self._held = ""

    def feed(self, fragment: str) -> tuple[str, str]:
        """The reasoning and the answer that are certain by now."""
        text, self._held, thought = self._held + fragment, "", ""
        if self._state == "start":
            if text.lstrip().startswith(OPEN):
                self._state, text = "thinking", text.lstrip().removeprefix(OPEN)
            elif OPEN.startswith(text.lstrip()):
                self._held, text = text, ""
            else:
                self._state = "answer"
        if self._state == "thinking":
            thought, closed, text = text.partition(CLOSE)
            if closed:
                self._state = "gap"
            elif (start := thought.rfind("<")) >= 0 and CLOSE.startswith(thought[start:]):
                thought, self._held = thought[:start], thought[start:]
        if self._state == "gap" and (text := text.lstrip()):
            self._state = "answer"
        return thought, text

    def flush(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._state == "thinking" else ("", held)
