"""A typed function as a method, and the OpenRPC document of a set of them."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib.metadata import version
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import to_json

from raven_control.errors import Code, RpcError
from raven_kernel import Json, RavenError, in_thread, suggest, tr

RESULT = "return"


class Method:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.parameters = inspect.signature(function).parameters
        for each in self.parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise RavenError(tr("{name} is not a parameter with a name.", name=str(each)))

    @cached_property
    def types(self) -> dict[str, TypeAdapter[Any]]:
        hints = get_type_hints(self.function, include_extras=True)
        return {name: TypeAdapter(hints.get(name, Any)) for name in (*self.parameters, RESULT)}

    async def __call__(self, params: Json | list[Any]) -> Any:
        arguments = self._checked(params)
        if inspect.iscoroutinefunction(self.function):
            result = await self.function(**arguments)
        else:
            result = await in_thread(self.function, **arguments)
        return self.types[RESULT].dump_python(result, mode="json", warnings=False)

    def _checked(self, params: Json | list[Any]) -> Json:
        if isinstance(params, list):
            if len(params) > (most := len(self.parameters)):
                text = tr("It takes {most} parameters at most.", most=most)
                raise RpcError(Code.INVALID_PARAMS, text)
            params = dict(zip(self.parameters, params, strict=False))
        for name in params.keys() - self.parameters.keys():
            text = tr("There is no parameter {name!r}.", name=name[:100])
            raise RpcError(Code.INVALID_PARAMS, f"{text} {suggest(name, self.parameters)}")
        for name, each in self.parameters.items():
            if name not in params and each.default is each.empty:
                raise RpcError(Code.INVALID_PARAMS, tr("{name} is required.", name=name))
        return {name: self._value(name, given) for name, given in params.items()}

    def _value(self, name: str, given: Any) -> Any:
        try:
            # As JSON, a strict check still lets text be a path or an enum, and a list a tuple.
            return self.types[name].validate_json(to_json(given), strict=True)
        except ValidationError as failure:
            error = failure.errors(include_input=False)[0]
            why = ".".join(map(str, (name, *error["loc"]))) + f": {error['msg']}"
        except TypeError as error:  # a dataclass's own check
            why = f"{name}: {error}"
        raise RpcError(Code.INVALID_PARAMS, why)


def document(methods: Mapping[str, Method]) -> Json:
    schemas, shared = TypeAdapter.json_schemas(
        [
            ((name, part), _mode(part), adapter)
            for name, method in methods.items()
            for part, adapter in method.types.items()
        ],
        ref_template="#/components/schemas/{model}",
    )

    def described(name: str, method: Method) -> Json:
        summary, _, more = (inspect.getdoc(method.function) or "").partition("\n\n")
        params = [
            {
                "name": part,
                "required": each.default is each.empty,
                "schema": schemas[(name, part), _mode(part)],
            }
            for part, each in method.parameters.items()
        ]
        result = {"name": "result", "schema": schemas[(name, RESULT), _mode(RESULT)]}
        words = {"summary": summary, "description": more}
        said = {key: " ".join(text.split()) for key, text in words.items() if text}
        return {"name": name, **said, "params": params, "result": result}

    return {
        "openrpc": "1.3.2",
        "info": {"title": "Raven's control plane", "version": version("raven-plugin-control")},
        "methods": [described(name, methods[name]) for name in sorted(methods)],
        "components": {"schemas": shared.get("$defs", {})},
    }


def _mode(part: str) -> JsonSchemaMode:
    return "serialization" if part == RESULT else "validation"
