"""Whether litellm knows a model's vendor, and has a key for it."""

import os

from raven_kernel import ConfigError, Finding, Model, tr
from raven_litellm.access import access
from raven_litellm.routes import key_variable, route_of
from raven_wire import key_found, key_lacking

# litellm reads these too.
OTHER_VARIABLES = {"gemini": "GOOGLE_API_KEY", "openrouter": "OR_API_KEY"}


def check(model: Model) -> Finding:
    try:
        _, key = access(model)
    except ConfigError as error:
        return Finding("model", "problem", str(error))
    if model.api_key or (key and model.base_url):
        return key_found(model, None)
    vendor = route_of(model).partition("/")[0]
    if not (usual := key_variable(vendor)):
        text = tr("litellm looks for the key of {model}. --probe tries it.", model=model.model)
        return Finding("key", "ok", text)
    for variable in (usual, OTHER_VARIABLES.get(vendor, usual)):
        if os.environ.get(variable, "").strip():
            return key_found(model, variable)
    return key_lacking(model, usual, tr("there is no key"))
