"""The control plane's own hook."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from raven_kernel import Raven, hookspec

if TYPE_CHECKING:
    from raven_gateway import Gateway


@hookspec
def control_methods(
    gateway: Gateway, raven: Raven, settings: Any
) -> Mapping[str, Callable[..., Any]] | None:
    """Methods for the [control plane](control.md), by name. Each generation is asked anew.

    A function's annotations check its parameters, and with its docstring describe it in
    `rpc.discover`. The text of a `RavenError` goes to the caller.
    """
