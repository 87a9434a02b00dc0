"""Secrets to plant, the ways to write them, and a search that undoes those ways."""

import base64
import json
import re
import string
import textwrap
from urllib.parse import quote, quote_plus, unquote


def jumble(rng, size, signs=string.ascii_letters + string.digits):
    return "".join(rng.choices(signs, k=size))


def _json(text, **options):
    return json.dumps(text, **options)[1:-1]


def _base64(text, rng, encode=base64.b64encode):
    return encode(rng.randbytes(rng.randrange(60)) + text.encode() + rng.randbytes(2)).decode()


def _wrapped(text, rng):
    return rng.choice(["\n", "\r\n"]).join(textwrap.wrap(_base64(text, rng), rng.choice([60, 76])))


ENCODINGS = {
    "plain": lambda text, rng: text,
    "json": lambda text, rng: _json(text),
    "json as utf-8": lambda text, rng: _json(text, ensure_ascii=False),
    "json twice": lambda text, rng: _json(_json(text)),
    "json twice as utf-8": lambda text, rng: _json(
        _json(text, ensure_ascii=False), ensure_ascii=False
    ),
    "json with slashes": lambda text, rng: _json(text).replace("/", "\\/"),
    "url": lambda text, rng: quote(text, safe=""),
    "url path": lambda text, rng: quote(text),
    "url in lower case": lambda text, rng: re.sub("%..", lambda m: m[0].lower(), quote(text)),
    "form": lambda text, rng: quote_plus(text),
    "base64": _base64,
    "base64 for urls": lambda text, rng: _base64(text, rng, base64.urlsafe_b64encode),
    "base64 in a url": lambda text, rng: quote_plus(_base64(text, rng)),
    "base64 in lines": _wrapped,
    "base64 in lines in json": lambda text, rng: _json(_wrapped(text, rng)),
}


def _shape(template, size, *signs):
    def make(rng):
        core = jumble(rng, size - 2, *signs) + "A7"
        return template.format(core, lines="\n".join(textwrap.wrap(core, 64))), core

    return make


# Each gives a text, and the part of it that is secret.
SHAPED = {
    "anthropic": _shape("sk-ant-api03-{}", 90),
    "aws": _shape("AKIA{}", 16, string.ascii_uppercase + "234567"),
    "github": _shape("ghp_{}", 36),
    "google": _shape("AIza{}", 35),
    "slack": _shape("xoxb-1234-{}", 24),
    "stripe": _shape("sk_live_{}", 24),
    "telegram": _shape("bot123456789:AA{}", 33),
    "jwt": _shape("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{}", 43),
    "bearer": _shape("Bearer {}", 24),
    "basic": _shape("Authorization: Basic {}", 24),
    "url": _shape("postgres://me:{}@db/x", 12),
    "assigned": _shape("DB_PASSWORD='{}'", 14),
    "pem": _shape("-----BEGIN RSA PRIVATE KEY-----\n{lines}\n-----END RSA PRIVATE KEY-----", 200),
}


def leaks(text, secrets):
    """Those of which ten characters in a row can be read, in the text or in any base64 of it."""
    flat = re.sub(r"\\+[rn]|[\r\n]", "", unquote(text))
    views = [text, flat]
    for run in re.findall(r"[A-Za-z0-9+/_-]{14,}", flat):
        for aligned in (run[n:] + "A" * (-len(run[n:]) % 4) for n in range(4)):
            views.append(base64.urlsafe_b64decode(aligned).decode("latin-1"))
    whole = "\n".join(views)
    return [s for s in secrets if any(s[n : n + 10] in whole for n in range(len(s) - 9))]
