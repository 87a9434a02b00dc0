"""A suite's file. It may be a stranger's, so reading it runs nothing and expands no variable."""

import os
import re
import tomllib
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from raven_kernel import ConfigError, Json, read_table, tr

MAX_FILE_BYTES = 5_000_000
MAX_FOLDER_BYTES, MAX_FOLDER_FILES = 200_000_000, 20_000
MAX_REPEAT = 1000
ON_TEXT = ("contains", "lacks", "equals", "matches", "rubric")
ON_ITS_OWN = ("called", "not_called", "no_file", "command")


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    leaves = path.is_absolute() or ".." in path.parts or name.startswith("~")
    if leaves or not path.parts or "\\" in name or not name.isprintable():
        raise ValueError(tr("{name!r} must be a path inside the folder, as in src/a.py", name=name))
    return name


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(tr("not a regular expression: {why}", why=error)) from None
    return pattern


Inside = Annotated[str, AfterValidator(_inside)]
Text = Annotated[str, Field(min_length=1)]


class Check(BaseModel):
    file: Inside | None = None
    contains: Text | None = None
    lacks: Text | None = None
    equals: str | None = None
    matches: Annotated[Text, AfterValidator(_pattern)] | None = None
    rubric: Annotated[Text, Field(max_length=4000)] | None = None
    called: Text | None = None
    not_called: Text | None = None
    no_file: Inside | None = None
    command: Text | None = None

    @model_validator(mode="after")
    def _tests_one_thing(self) -> Self:
        tests = self.model_fields_set - {"file"}
        if not (len(tests) <= 1 and tests <= set(ON_TEXT) if self.file else len(tests) == 1):
            text = tr(
                "a check has one of {keys}, and file goes alone or with one of the first five",
                keys=", ".join(ON_TEXT + ON_ITS_OWN),
            )
            raise ValueError(text)
        return self

    def __str__(self) -> str:
        return " ".join(f"{key} {value!r}" for key, value in self if value is not None)


class Task(BaseModel):
    name: Annotated[Text, Field(max_length=100)]
    prompt: str | None = None
    prompts: tuple[str, ...] = ()
    files: dict[str, str] = {}
    folder: Inside | None = None
    seconds: float = Field(600, gt=0, le=86_400)
    checks: Annotated[tuple[Check, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if (self.prompt is None) != bool(self.prompts) or not all(map(str.strip, self.messages)):
            raise ValueError(tr("a task has either prompt or prompts, and none may be empty"))
        paths = {PurePosixPath(_inside(name)) for name in self.files}
        for path in paths:
            # git would run what such a folder's settings name.
            if ".git" in map(str.lower, path.parts):
                raise ValueError(tr("{name!r}: a task cannot bring a .git folder", name=str(path)))
            if not paths.isdisjoint(path.parents):
                raise ValueError(tr("{name!r} lies inside another file", name=str(path)))
        return self

    @property
    def messages(self) -> tuple[str, ...]:
        return self.prompts if self.prompt is None else (self.prompt,)


class PluginSet(BaseModel):
    without: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    profile: str | None = None
    set: dict[str, Any] = {}


class Suite(BaseModel):
    format: Literal[1] = 1
    models: tuple[str, ...] = ()
    sets: dict[str, PluginSet] = {}
    repeat: int = Field(1, ge=1, le=MAX_REPEAT)
    tasks: Annotated[tuple[Task, ...], Field(min_length=1)]


def read_suite(file: Path) -> Suite:
    try:
        suite = read_table(Suite, _literal(_parse(file)))
    except RecursionError:
        raise ConfigError(f"{file}: {tr('its values nest too deeply.')}") from None
    if isinstance(suite, list):
        raise ConfigError("\n".join(f"{file}: {_dotted(e.key)}: {e.text}" for e in suite[:20]))
    names: set[str] = set()
    for task in suite.tasks:
        if task.name in names:
            text = tr("two tasks are called {name!r}. Rename one.", name=task.name)
            raise ConfigError(f"{file}: {text}")
        names.add(task.name)
        files_to_copy(task, file.parent)
    return suite


def files_to_copy(task: Task, beside: Path) -> list[Path]:
    """The files of the task's `folder`, relative to it."""
    if task.folder is None:
        return []
    top = beside.resolve() / task.folder
    hidden = any(part.startswith(".") for part in PurePosixPath(task.folder).parts)
    if hidden or not os.path.isdir(top) or top.resolve() != top:
        raise ConfigError(
            tr("{path} must be a folder, and neither hidden nor reached by a link.", path=top)
        )
    found, size = [], 0
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name.lower() != ".git"]
        for path in (Path(folder, name) for name in folders + files if name.lower() != ".git"):
            if path.is_symlink() or not (path.is_dir() or path.is_file()):
                raise ConfigError(tr("{path} is a link or a special file. Remove it.", path=path))
            if path.is_file():
                found.append(path.relative_to(top))
                size += path.stat().st_size
        if len(found) > MAX_FOLDER_FILES or size > MAX_FOLDER_BYTES:
            text = tr(
                "{path} may hold {files:,} files and {bytes:,} bytes at most.",
                path=top,
                files=MAX_FOLDER_FILES,
                bytes=MAX_FOLDER_BYTES,
            )
            raise ConfigError(text)
    return found


def _parse(file: Path) -> Json:
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
        if len(content) <= MAX_FILE_BYTES:
            return tomllib.loads(content.decode("utf-8-sig"))
        why = tr("a suite may hold {most:,} bytes at most.", most=MAX_FILE_BYTES)
    except OSError as error:
        why = tr("cannot read it: {why}.", why=error.strerror)
    except UnicodeDecodeError:
        why = tr("it is not UTF-8 text. Save it as UTF-8.")
    except ValueError as error:  # a number of 5,000 digits is no TOMLDecodeError
        why = tr(
            "a suite is a TOML file, and this is not valid TOML: {error}. Text needs straight "
            'quotes, as in key = "value"; text with backslashes needs single ones.',
            error=error,
        )
    raise ConfigError(f"{file}: {why}")


def _literal(value: Any) -> Any:
    """Escapes each `${NAME}`, which `read_table` would fill in, perhaps with a key."""
    match value:
        case dict():
            return {key: _literal(each) for key, each in value.items()}
        case list():
            return [_literal(each) for each in value]
        case str():
            return re.sub(r"\$\{[A-Za-z_]\w*\}", r"$\g<0>", value)
    return value


def _dotted(key: tuple[str | int, ...]) -> str:
    return "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in key)[1:]
