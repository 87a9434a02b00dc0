"""`raven init`."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from raven_config.editing import settings_path
from raven_kernel import ConfigError, config_option, tr

F = TypeVar("F", bound=Callable[..., Any])
PORTS = {"Ollama": 11434, "llama.cpp": 8080, "LM Studio": 1234}


def _server_option(flag: str, name: str, variable: str) -> Callable[[F], F]:
    return click.option(
        flag,
        envvar=variable,
        default=f"127.0.0.1:{PORTS[name]}",
        metavar="HOST:PORT",
        show_default=True,
        show_envvar=True,
        help="Where to look for this server.",
    )


@click.command()
@click.option("-m", "--model", metavar="PROVIDER/MODEL", help="The model.")
@click.option("--base-url", metavar="URL", help="The address of the model's server.")
@click.option("--language", type=click.Choice(["en", "zh"]), help="The language that Raven speaks.")
@click.option("--non-interactive", is_flag=True, help="Ask nothing; take the first model found.")
@_server_option("--ollama", "Ollama", "OLLAMA_HOST")
@_server_option("--llama-cpp", "llama.cpp", "RAVEN_LLAMA_CPP_HOST")
@_server_option("--lm-studio", "LM Studio", "RAVEN_LM_STUDIO_HOST")
@config_option
def init(
    model: str | None,
    base_url: str | None,
    language: str | None,
    non_interactive: bool,
    ollama: str,
    llama_cpp: str,
    lm_studio: str,
    config: str | None,
) -> None:
    """Find a model, try it with one call, and put it in the settings."""
    from raven_config.first_run import FirstRun

    if not (non_interactive or sys.stdin.isatty()):
        raise ConfigError(tr("There is no terminal to ask on. Add --non-interactive."))
    hosts = zip(PORTS.items(), (ollama, llama_cpp, lm_studio), strict=True)
    servers = {name: (host, port) for (name, port), host in hosts}
    FirstRun(settings_path(config), language, not non_interactive).run(model, base_url, servers)
