"""A tool, and how a typed function becomes one."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property, update_wrapper
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypedDict,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from raven_kernel.errors import RavenError, ToolError, suggest
from raven_kernel.language import english, tr
from raven_kernel.messages import File, Image, Json, ToolResult
from raven_kernel.progress import Progress
from raven_kernel.threads import invoke
from raven_kernel.turns import Turn

Load = Literal["always", "auto", "on_demand", "dormant"]
UNSAID = ("title", "additionalProperties")


@dataclass(frozen=True, eq=False)
class Tool:
    """`parameters` is a JSON schema, and `run(arguments, turn)` does the work.

    read_only  it changes nothing, so it runs beside others, and in plan mode
    ask        a person must approve each call
    load       whether its schema is in every request; "auto" is yes, while a budget lasts;
               a "dormant" one can be called, but is never mentioned until it is woken
    seconds    its time limit, in place of the setting
    check      refuses bad arguments with a `ToolError`, and returns them as the tool will read them
    """

    name: str
    description: str
    parameters: Json
    run: Callable[[Json, Turn], Awaitable[object]] = field(repr=False)
    read_only: bool = False
    ask: bool = False
    load: Load = "auto"
    seconds: float | None = None
    check: Callable[[Json], Json] = field(default=dict, repr=False)

    @cached_property
    def schema(self) -> str:
        """Name, description and parameters as one JSON object."""
        whole = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return json.dumps(whole, ensure_ascii=False, separators=(",", ":"), allow_nan=False)

    def verify(self) -> None:
        """Refuse now what an endpoint would refuse in every request."""
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise RavenError(
                tr("The tool name {name!r} must be 1 to 64 of A-Z a-z 0-9 _ -.", name=self.name)
            )
        if not self.description.strip():
            raise RavenError(
                tr("The tool {name} needs a docstring, which the model reads.", name=self.name)
            )
        if not (self.schema and self.parameters.get("type") == "object"):
            raise RavenError(
                tr('The parameters of {name} must be a schema of type "object".', name=self.name)
            )


class Options(TypedDict, total=False):
    name: str
    read_only: bool
    ask: bool
    load: Load
    seconds: float


class FunctionTool:
    """What `@tool` returns. It can still be called as the function that it was."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function = function
        self.options = options
        update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def build(self, settings: object = None) -> Tool:
        """A parameter that is a `Turn`, a `Progress` or the plugin's `Settings` is supplied."""
        options: dict[str, Any] = {"name": self.function.__name__, **self.options}
        try:
            return self._build(options, settings)
        except NameError as error:
            text = tr(
                "The tool {tool} has the type {name}, which is not known when it runs. "
                "Import or define it at the top of the module, outside `if TYPE_CHECKING`.",
                tool=options["name"],
                name=error.name,
            )
            raise RavenError(text) from error
        except PydanticUserError as error:
            text = tr(
                "The tool {tool} has a parameter that a model cannot write as JSON ({why}). "
                "Use plain types, enums or pydantic models.",
                tool=options["name"],
                why=error.message.splitlines()[0].partition(". ")[0],
            )
            raise RavenError(text) from error

    def _build(self, options: dict[str, Any], settings: object) -> Tool:
        if inspect.isasyncgenfunction(self.function):
            text = tr(
                "The tool {name} must return its result. To report as it goes, take a Progress.",
                name=options["name"],
            )
            raise RavenError(text)
        hints = get_type_hints(self.function, include_extras=True)
        fields: dict[str, Any] = {}
        names: dict[str, str] = {}
        wants_turn, wants_progress, fixed = [], [], {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise RavenError(
                    tr("The tool {name} may take only named parameters.", name=options["name"])
                )
            if name not in hints:
                text = tr(
                    "The parameter {name} of {tool} needs a type.", name=name, tool=options["name"]
                )
                raise RavenError(text)
            if (kind := _bare(hints[name])) is Turn:
                wants_turn.append(name)
            elif kind is Progress:
                wants_progress.append(name)
            elif settings is not None and kind is type(settings):
                fixed[name] = settings
            else:
                # Under an alias, a parameter may be called `json` or `copy`, as no field can.
                names[key := f"field_{name}"] = name
                fields[key] = _field(name, hints[name], parameter.default)
        model = create_model(options["name"], __config__=ConfigDict(extra="forbid"), **fields)

        def check(arguments: Json) -> Json:
            parsed = _parse(model, arguments, list(names.values()))
            values = parsed.model_dump(mode="json", by_alias=True, warnings=False)
            return {name: value for name, value in values.items() if value is not None}

        async def run(arguments: Json, turn: Turn) -> object:
            parsed = _parse(model, arguments, list(names.values()))
            given = {name: getattr(parsed, key) for key, name in names.items()}
            given |= fixed | dict.fromkeys(wants_turn, turn)
            if not wants_progress:
                return await invoke(self.function, **given)
            async with Progress(turn) as progress:
                given |= dict.fromkeys(wants_progress, progress)
                return await invoke(self.function, **given)

        parameters = model.model_json_schema(schema_generator=_LeanSchema)
        description = inspect.getdoc(self.function) or ""
        return Tool(description=description, parameters=parameters, run=run, check=check, **options)


@overload
def tool(function: Callable[..., Any], /) -> FunctionTool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool of a typed function with a docstring. The options are those of `Tool`."""
    for name in options.keys() - Options.__annotations__.keys():
        hint = suggest(name, Options.__annotations__)
        raise RavenError(tr("@tool has no option {name!r}. {hint}", name=name, hint=hint))
    if function is None:
        return lambda function: FunctionTool(function, options)
    if not callable(function):
        raise RavenError(tr('@tool takes its options by name, as in @tool(name="search").'))
    return FunctionTool(function, options)


def tools_in(plugin: object) -> list[FunctionTool]:
    """The tools at the top of a plugin's module, but for those that it took from another."""
    if type(plugin) is FunctionTool:
        return [plugin]
    found = (
        each for each in getattr(plugin, "__dict__", {}).values() if type(each) is FunctionTool
    )
    if inspect.ismodule(plugin):
        package = plugin.__name__.partition(".")[0]
        found = (each for each in found if each.__module__.partition(".")[0] == package)
    return list(dict.fromkeys(found))


def as_result(value: object) -> ToolResult:
    match value:
        case ToolResult():
            return value
        case str():
            return ToolResult(value)
        case Image():
            return ToolResult(images=(value,))
        case File():
            return ToolResult(files=(value,))
        case None:
            return ToolResult()
        case list() | tuple() if any(isinstance(each, Image | File) for each in value):
            parts = [as_result(each) for each in value]
            return ToolResult(
                "\n".join(part.text for part in parts if part.text),
                images=tuple(image for part in parts for image in part.images),
                files=tuple(file for part in parts for file in part.files),
            )
    return ToolResult(to_json(value, fallback=str).decode())


def _bare(hint: Any) -> Any:
    """Without `Annotated` and `| None`."""
    inner = [each for each in get_args(hint) if each is not NoneType]
    optional = get_origin(hint) in (Union, UnionType) and len(inner) == 1
    return _bare(inner[0]) if optional or get_origin(hint) is Annotated else hint


def _field(name: str, hint: Any, default: Any) -> tuple[Any, Any]:
    if isinstance(default, FieldInfo):
        return Annotated[hint, default], Field(alias=name)
    return Annotated[
        hint, Field(alias=name)
    ], ... if default is inspect.Parameter.empty else default


def _parse(model: type[BaseModel], arguments: Json, names: list[str]) -> BaseModel:
    try:
        return model.model_validate(arguments)
    except ValidationError as failure:
        problems = []
        for error in failure.errors()[:10]:
            where = ".".join(map(str, error["loc"]))
            problem = f"{error['msg']}."
            if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
                problem = f"unknown. {english(suggest(where, names))}"
            problems.append(f"{where}: {problem}")
        raise ToolError(f"Invalid arguments. {' '.join(problems)}") from None


class _LeanSchema(GenerateJsonSchema):
    """Leaves out what is paid for in every request and tells the model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Json:
        return {
            key: value for key, value in super().model_schema(schema).items() if key not in UNSAID
        }

    def default_schema(self, schema: Any) -> Json:
        if schema.get("default", ...) is None and schema["schema"]["type"] == "nullable":
            return self.generate_inner(schema["schema"]["schema"])
        return super().default_schema(schema)
