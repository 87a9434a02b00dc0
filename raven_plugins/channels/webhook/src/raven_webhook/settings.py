"""Where the channel listens, and the programs that it talks with."""

import re
from base64 import b64decode
from typing import Annotated

from pydantic import AfterValidator, AnyHttpUrl, BaseModel, Field, SecretStr, field_validator

from raven_kernel import tr

SHORTEST_KEY = 24
# Anything else would be skipped in decoding, and the two sides might then differ on the key.
SECRET = re.compile(r"(?:whsec_)?((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2,3})?)={0,2}")


def key_of(secret: SecretStr) -> bytes:
    found = SECRET.fullmatch(secret.get_secret_value().strip())
    return b64decode(found[1] + "==") if found else b""


def _strong(secret: SecretStr) -> SecretStr:
    if len(key_of(secret)) < SHORTEST_KEY:
        text = tr(
            "must be {least} or more random bytes in base64. "
            "Make one with `echo whsec_$(openssl rand -base64 32)`",
            least=SHORTEST_KEY,
        )
        raise ValueError(text)
    return secret


Secret = Annotated[SecretStr, AfterValidator(_strong)]


class Peer(BaseModel):
    url: AnyHttpUrl
    secret: Secret
    old_secret: Secret | None = None

    @property
    def keys(self) -> list[bytes]:
        return [key_of(each) for each in (self.secret, self.old_secret) if each]


class Settings(BaseModel):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 8644
    peers: Annotated[dict[str, Peer], Field(min_length=1)]

    @field_validator("peers")
    @classmethod
    def _distinct(cls, peers: dict[str, Peer]) -> dict[str, Peer]:
        holders: dict[bytes, str] = {}
        for name, peer in peers.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
                text = tr("the name {name!r} must be 1 to 64 letters, digits, - or _", name=name)
                raise ValueError(text)
            for key in peer.keys:
                if (other := holders.setdefault(key, name)) != name:
                    text = tr(
                        "{one} and {other} share a secret, so each could pass for the other. "
                        "Give each its own",
                        one=other,
                        other=name,
                    )
                    raise ValueError(text)
        return peers
