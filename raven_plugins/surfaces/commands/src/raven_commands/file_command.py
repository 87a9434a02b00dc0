"""A command whose file is read each time that it is needed, and not before."""

import os
import re

from raven_kernel import ConfigError, SlashCommand, Turn, tr, visible

PLACEHOLDER = "$ARGUMENTS"
MAX_FILE_BYTES = 1_000_000
MAX_MESSAGE_CHARACTERS = 20_000_000
HELP_CHARACTERS = 100
# Only keys make it front matter: a text may also begin with a rule. It is not read as YAML, which
# much of it is not, as in `argument-hint: [file] [line]`.
FRONT_MATTER = r"---[ \t]*\n((?:#.*\n|[ \t]*\n)*+(?:[\w-]+[ \t]*:.*\n(?:.*\n)*?)??)---[ \t]*$"
DESCRIPTION = r"^description[ \t]*:[ \t]*(?:[|>][+-]?$)?(.*(?:\n[ \t].*|\n$)*)"


class FileCommand(SlashCommand):
    def __init__(self, name: str, path: str) -> None:
        vars(self).update(name=name, run=self._expand, takes_text=True, expands=True)
        self.path = path

    @property
    def help(self) -> str:
        try:
            description, text = self._read()
        except ConfigError as error:
            return visible(str(error))
        line = " ".join((description or text.partition("\n")[0].lstrip("# ")).split())
        return visible(line if len(line) <= HELP_CHARACTERS else f"{line[:HELP_CHARACTERS]}…")

    def _expand(self, argument: str, turn: Turn) -> str:
        _, text = self._read()
        argument = argument.strip()
        if len(text) + max(text.count(PLACEHOLDER), 1) * len(argument) > MAX_MESSAGE_CHARACTERS:
            raise ConfigError(
                tr(
                    "/{name} would make a message of more than {most:,} characters.",
                    name=self.name,
                    most=MAX_MESSAGE_CHARACTERS,
                )
            )
        if PLACEHOLDER not in text:
            return f"{text}\n\n{argument}".rstrip()
        if not (message := text.replace(PLACEHOLDER, argument).strip()):
            raise ConfigError(tr("/{name} needs some text after it.", name=self.name))
        return message

    def _read(self) -> tuple[str, str]:
        """Its description and its text."""
        description, text = "", self._content().strip()
        if front := re.match(FRONT_MATTER, text, re.MULTILINE):
            text = text[front.end() :].strip()
            if found := re.search(DESCRIPTION, front[1], re.MULTILINE):
                description = re.sub(r"(?s)^(['\"])(.*)\1$", r"\2", found[1].strip())
        if not text:
            raise ConfigError(tr("{path} has no text. Write the message in it.", path=self.path))
        return description, text

    def _content(self) -> str:
        try:
            if not os.path.isfile(self.path):
                why = tr("it is not a file, or is gone.")
            elif os.path.getsize(self.path) > MAX_FILE_BYTES:
                why = tr("it is larger than {most:,} bytes. Shorten it.", most=MAX_FILE_BYTES)
            else:
                with open(self.path, encoding="utf-8-sig") as file:
                    if "\0" not in (content := file.read()):
                        return content
                raise UnicodeError  # UTF-16 without its mark
        except UnicodeError:
            why = tr("it is not UTF-8 text. Save it as UTF-8.")
        except OSError as error:
            why = f"{error.strerror}."
        raise ConfigError(f"{self.path}: {why}")
