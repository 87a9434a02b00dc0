"""Whether the sender's domain stands behind a mail, and behind its being sent to Raven."""

import re
from contextlib import suppress
from typing import Any

import authres  # type: ignore[import-untyped]
import dkim  # type: ignore[import-untyped]
import dns.exception
import dns.resolver

from raven_email.heading import Heading, values
from raven_email.trouble import Refused, Undecided
from raven_kernel import tr

MOST_SIGNATURES = 3
DNS_SECONDS = 4
Tags = dict[bytes, bytes]


def prove(raw: bytes, heading: Heading, authserv_id: str | None) -> None:
    signatures = [_tags(each) for each in values(heading.fields, "dkim-signature")]
    if authserv_id and _server_vouches(heading, signatures, authserv_id):
        return
    own = [
        n for n, tags in enumerate(signatures) if _aligned(tags.get(b"d", b"").decode(), heading)
    ]
    whole = [n for n in own if _covers(signatures[n], heading)]
    undecided = None
    for number in whole[:MOST_SIGNATURES]:
        try:
            if _verifies(raw, number, signatures[number]):
                return
        except Undecided as error:
            undecided = error
    if undecided:
        raise undecided
    if whole:
        why = tr("its DKIM signature is wrong")
    elif own:
        why = tr("its DKIM signature does not cover To, Date, Subject and the body by SHA-256")
    else:
        why = tr("it has no DKIM signature of that domain")
    text = tr(
        "nothing proves that {sender} sent it: {why}. Turn on DKIM for {domain}, "
        "or set authserv_id to the name of your receiving server if that checks DMARC",
        sender=heading.sender,
        why=why,
        domain=heading.domain,
    )
    raise Refused(text)


def top_results(heading: Heading) -> Any:
    """Only the topmost can be the receiving server's: the sender may write any below it."""
    for value in values(heading.fields, "authentication-results")[:1]:
        with suppress(authres.AuthResError):
            return authres.AuthenticationResultsHeader.parse_value(value.rstrip("; "))
    return None


def _server_vouches(heading: Heading, signatures: list[Tags], authserv_id: str) -> bool:
    if not (header := top_results(heading)) or header.authserv_id.lower() != authserv_id:
        return False

    def passed(method: str, *names: str) -> bool:
        return any(
            _aligned(each.value.rpartition("@")[2], heading)
            for result in header.results
            if getattr(result, "method", "") == method and result.result == "pass"
            for each in result.properties
            if f"{each.type}.{each.name}" in names
        )

    if not (passed("dmarc", "header.from") or passed("dkim", "header.d", "header.i")):
        return False
    # With SPF it came from the domain's own servers. Without, anybody may have sent it on with
    # another To, and the header does not say for sure which signature it was that passed.
    covered = bool(signatures) and all(_covers(each, heading) for each in signatures)
    return covered or passed("spf", "smtp.mailfrom")


def _tags(signature: str) -> Tags:
    with suppress(dkim.InvalidTagValueList):
        return dict(dkim.parse_tag_value(signature.encode("ascii", "replace")))
    return {}


def _aligned(domain: str, heading: Heading) -> bool:
    """The sender's domain, or one above it, whose DNS decides about it anyway."""
    return "." in domain and f".{heading.domain}".endswith(f".{domain.lower()}")


def _covers(tags: Tags, heading: Heading) -> bool:
    signed = {each.strip() for each in tags.get(b"h", b"").lower().decode().split(":")}
    needed = {name for name in ("from", "to", "date", "subject") if name in heading.fields}
    return needed <= signed and b"l" not in tags and tags.get(b"a", b"").endswith(b"-sha256")


def _verifies(raw: bytes, number: int, tags: Tags) -> bool:
    if tags.get(b"c", b"").endswith(b"/relaxed"):
        # The signature ignores runs of blanks, on which the library takes quadratic time.
        header, gap, body = raw.partition(b"\r\n\r\n")
        raw = header + gap + re.sub(rb"  +", b" ", body.replace(b"\t", b" "))
    with suppress(dkim.DKIMException):
        return bool(dkim.DKIM(raw).verify(number, _public_key))
    return False


def _public_key(name: bytes, timeout: float) -> bytes | None:
    """The library's own look-up takes a DNS failure for a missing key, which would lose mail."""
    try:
        return b"".join(dns.resolver.resolve(name.decode(), "TXT", lifetime=DNS_SECONDS)[0].strings)
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer, dns.exception.SyntaxError):
        return None
    except dns.exception.DNSException:
        raise Undecided(tr("DNS gives no answer for {name!r}", name=name.decode())) from None
