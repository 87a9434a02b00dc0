"""What a provider can tell `raven doctor` about keys, without sending one."""

from raven_kernel import ConfigError, Finding, Model, Raven, RavenError, tr
from raven_wire.endpoint import Vendor


def models_of(raven: Raven, provider: str) -> list[Model]:
    """The model and the fallbacks that this provider serves."""
    try:
        models = [raven.models.primary(), *raven.settings.fallbacks]
    except ConfigError:
        return []
    return [model for model in models if raven.models.provider(model).name == provider]


def check_key(vendor: Vendor, model: Model) -> Finding:
    try:
        endpoint = vendor.endpoint(model)
    except ConfigError as error:
        return Finding("key", "problem", f"{model.model}: {error}")
    except RavenError as error:
        return key_lacking(model, vendor.key_variable, str(error))
    return key_found(model, vendor.key_variable if endpoint.key else None)


def key_found(model: Model, variable: str | None) -> Finding:
    if source := "api_key" if model.api_key else variable:
        return Finding("key", "ok", tr("{model} uses {source}.", model=model.model, source=source))
    text = tr("{model} is sent no key. If its server wants one, set api_key.", model=model.model)
    return Finding("key", "ok", text)


def key_lacking(model: Model, variable: str, why: str) -> Finding:
    mend = tr("Set {variable}, or api_key in the settings.", variable=variable)
    return Finding("key", "problem", f"{model.model}: {why}.", mend)
