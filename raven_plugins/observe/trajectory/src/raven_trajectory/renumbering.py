"""Numbers a bundle's payloads. Their ids are hashes, by which a guess at a text can be checked."""

from typing import Any

from raven_kernel import Json
from raven_trajectory.bundle import Bundle

IN_SPANS = (
    *("request", "setup", "messages", "prompt", "input", "output"),
    *("tool", "result", "returned", "text"),
)
# A list of messages, and a prompt.
IN_PAYLOADS = ({"after", "add"}, {"system", "tools"})


def renumbered(bundle: Bundle) -> Bundle:
    """In the order of their use, since that of the hashes would tell of them too."""
    numbers: dict[str, str] = {}
    order: list[str] = []

    def number(ref: Any) -> Any:
        if isinstance(ref, list):
            return list(map(number, ref))
        if not (ref and isinstance(ref, str)):
            return ref
        if ref not in numbers:
            numbers[ref] = f"p{len(numbers) + 1}"
            order.append(ref)
        return numbers[ref]

    def span(line: Any) -> Any:
        if not (isinstance(line, dict) and "span" in line):
            return line
        return line | {key: number(line[key]) for key in IN_SPANS if key in line}

    def payload(data: Any) -> Any:
        if isinstance(data, dict) and any(data.keys() <= keys for keys in IN_PAYLOADS):
            return {key: number(each) for key, each in data.items()}
        return data

    spans = list(map(span, bundle.spans))
    # Child turns' spans are among them.
    others = {n: list(map(span, e)) if isinstance(e, list) else e for n, e in bundle.others.items()}
    # `order` grows while it is read. What no span leads to is left out.
    artifacts: Json = {
        numbers[ref]: payload(bundle.artifacts[ref]) for ref in order if ref in bundle.artifacts
    }
    missing = [numbers[ref] for ref in order if ref not in bundle.artifacts]
    manifest = bundle.manifest.model_copy(update={"missing_artifacts": missing})
    return Bundle(manifest, spans, artifacts, bundle.verdicts, bundle.session, others)
