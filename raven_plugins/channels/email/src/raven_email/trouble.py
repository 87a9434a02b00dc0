"""Why a mail is not taken, and why a server cannot be used."""

import ssl

from raven_email.settings import Server
from raven_kernel import RavenError, explain, tr


class Refused(RavenError):
    """The mail is no message to Raven, and never will be."""


class Undecided(RavenError):
    """The mail cannot be judged now."""


def unreachable(server: Server, error: BaseException) -> RavenError:
    if isinstance(cause := error.__cause__ or error, ssl.SSLCertVerificationError):
        text = tr(
            "The certificate of {server} is not trusted: {why}. "
            "Check the host's name, or set ca_file for a private authority.",
            server=server,
            why=cause.verify_message,
        )
    else:
        text = tr(
            "Cannot use {server} with security {security!r}: {why}. Check the host and the port.",
            server=server,
            security=server.security,
            why=explain(error).rstrip("."),
        )
    return RavenError(text)


def not_let_in(server: Server) -> RavenError:
    """The server's own words are left out, since they may repeat the password."""
    text = tr(
        "{server} refused the login of {username}. Check the password: "
        "many providers want an app password.",
        server=server,
        username=server.username,
    )
    return RavenError(text)
