"""The permission rules of a replay: the user's own, and those that denied a recorded call."""

import json
import re
from contextlib import suppress
from pathlib import Path

from raven_kernel import Json
from raven_tracing import Trace
from raven_trajectory.comparing import Paths

BY_RULE = re.compile(r"Denied: the user's rule (.+) forbids it\.")


def settle_rules(home: Path, trace: Trace, to_live: Paths) -> None:
    """Rules are handed to the real gate, so a fault in how it matches them still shows."""
    denied = (call.returned or call.result for call in trace.calls if call.status == "denied")
    found = filter(None, (BY_RULE.fullmatch(trace.payloads.message(ref).text) for ref in denied))
    rules = [{"effect": "deny", "rule": rule} for rule in dict.fromkeys(each[1] for each in found)]
    file = home / "permissions.json"
    with suppress(ValueError, TypeError):  # the gate says what is wrong with the file
        stored: Json = json.loads(file.read_bytes()) if file.exists() else {"version": 1}
        file.write_text(json.dumps(to_live(stored | {"rules": [*rules, *stored.get("rules", ())]})))
