"""What `raven doctor` says of the server."""

from typing import TYPE_CHECKING

from raven_everos.backend import EverOS
from raven_kernel import Finding, Json, Raven, RavenError, tr

if TYPE_CHECKING:
    from raven_everos import Settings

PROBE_SECONDS = 10


async def check(raven: Raven, backend: EverOS, settings: "Settings", probe: bool) -> list[Finding]:
    findings = []
    if not ((memory := raven.plugins.get("memory")) and memory.state == "on"):
        text = tr("The memory plugin is off, so nothing is sent to EverOS.")
        mend = tr("Run `raven plugins enable memory`.")
        findings.append(Finding("everos", "problem", text, mend))
    lacking, stuck = await backend.notebook.backlog() if backend.notebook.file.exists() else (0, 0)
    if stuck:
        text = tr("EverOS took {count} notes but has not indexed them.", count=stuck)
        findings.append(Finding("everos", "warning", text, tr("See the server's log.")))
    elif lacking:
        text = tr("{count} notes are on their way to EverOS.", count=lacking)
        findings.append(Finding("everos", "ok", text))
    if not probe:
        text = tr("`raven doctor --probe` asks the server at {server}.", server=backend.server.name)
        return [*findings, Finding("everos", "ok", text)]
    try:
        return [*findings, await _probe(backend, settings)]
    except RavenError as error:
        mend = tr("Run `everos server start`, or set plugins.everos.url to the server's address.")
        return [*findings, Finding("everos", "problem", str(error), mend)]


async def _probe(backend: EverOS, settings: "Settings") -> Finding:
    health = await backend.server.health(PROBE_SECONDS)
    if _part(health, "capabilities").get("llm") is False:
        mend = tr("Fill in [llm] in its everos.toml.")
        return Finding("everos", "problem", tr("EverOS has no model."), mend)
    if _part(health, "capabilities").get("embed") is False and settings.method == "hybrid":
        mend = tr('Fill in [embedding] in its everos.toml, or set method = "keyword".')
        return Finding("everos", "problem", tr("EverOS has no embeddings."), mend)
    if (index := _part(health, "cascade")).get("healthy") is False or index.get("index_emptied"):
        text = tr("The index of EverOS is not in order.")
        return Finding("everos", "problem", text, tr("Run `everos cascade status` to see why."))
    # A server can be healthy and still fail every search.
    query = {"query": "probe", "method": settings.method}
    await backend.server.search("raven-probe", "probe", query, 1, PROBE_SECONDS)
    text = tr(
        "EverOS {version} answers at {server}.",
        version=health.get("version", ""),
        server=backend.server.name,
    )
    return Finding("everos", "ok", text)


def _part(health: Json, name: str) -> Json:
    return part if isinstance(part := health.get(name), dict) else {}
