"""Cross-signing: apps may shun a device that its own account has not signed."""

# mypy: disable-error-code="import-untyped"

from pathlib import Path

from nio import Api
from nio.crypto import OlmAccount

from raven_kernel import Json
from raven_matrix.homeserver import Homeserver
from raven_matrix.stored import Identity, digest


async def cross_sign(
    server: Homeserver, user: str, device: str, device_key: str, folder: Path
) -> None:
    """An account that has no identity gets one. One that an app has made is left alone."""
    listed = await server.keys_of(user)
    theirs = [*listed.get("master_keys", {}).get(user, {}).get("keys", {}).values()]
    kept = Identity.read(file := folder / f"{digest(user)}.identity.json")
    if not kept.keys:
        if theirs:
            return
        roles = ("master", "self_signing", "user_signing")
        kept.keys = {role: OlmAccount().pickle().decode() for role in roles}
        await kept.write(file)
    keys = {role: OlmAccount.from_pickle(each.encode()) for role, each in kept.keys.items()}
    if not theirs:
        body = {
            f"{role}_key": _signed(
                {"user_id": user, "usage": [role], "keys": {_id(key): _public(key)}}, keys["master"]
            )
            for role, key in keys.items()
        }
        await server.post("keys", "device_signing", "upload", body=body)
    elif theirs != [_public(keys["master"])]:
        return
    own = listed["device_keys"][user][device]
    is_own = own["keys"].get(f"ed25519:{device}") == device_key
    if is_own and _id(keys["self_signing"]) not in own["signatures"][user]:
        signed = _signed(own, keys["self_signing"])
        await server.post("keys", "signatures", "upload", body={user: {device: signed}})


def _public(key: OlmAccount) -> str:
    return str(key.identity_keys["ed25519"])


def _id(key: OlmAccount) -> str:
    return f"ed25519:{_public(key)}"


def _signed(claim: Json, key: OlmAccount) -> Json:
    bare = {name: value for name, value in claim.items() if name not in ("signatures", "unsigned")}
    signature = key.sign(Api.to_canonical_json(bare))
    return bare | {"signatures": {claim["user_id"]: {_id(key): signature}}}
