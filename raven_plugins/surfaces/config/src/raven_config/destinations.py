"""Where each `api_key` goes, so that an edit does not send one somewhere else."""

from raven_config.keys import Key, walk
from raven_config.masking import masked_text
from raven_kernel import Json, key_destination


def diverted(before: Json, after: Json) -> dict[Key, str]:
    """The keys that stay while their destination changes, each with the one it was set for."""
    old, new = _routes(before), _routes(after)
    return {
        key: masked_text(old[key][1])
        for key, route in new.items()
        if key in old and old[key][1] and old[key][0] == route[0] and route not in old.values()
    }


def _routes(tree: Json) -> dict[Key, tuple[str, str]]:
    found = {}
    for key, table in walk(tree):
        if isinstance(table, dict) and table.get("api_key"):
            in_profile = len(key) == 3 and key[::2] == ("profiles", "set")
            whole = tree | table if in_profile else table
            found[(*key, "api_key")] = str(table["api_key"]), key_destination(whole)
    return found
