"""Signs in to an HTTP server. The SDK runs the flows, and keeps the tokens in a private file."""

import os
import time

from mcp.client import oauth

from raven_kernel import RavenError, make_private_folder, tr
from raven_mcp.files import Files
from raven_mcp.settings import OAuthSettings, ServerSettings

ASSERTION_SECONDS = 300


def auth_for(
    settings: ServerSettings, files: Files, sign_in: oauth.AuthorizationHandler
) -> oauth.UserAuth | None:
    """`None` if the settings carry credentials of their own."""
    url = str(settings.url)
    if "authorization" in map(str.lower, settings.headers) or "@" in url.split("/")[2]:
        return None
    own = settings.oauth or OAuthSettings()
    unattended = own.grant == "client_credentials"
    make_private_folder(files.folder)
    try:
        server = oauth.ServerSettings(
            client=_client(own),
            issuer=own.issuer,
            skip_issuer_metadata_validation=not own.check_issuer,
            grant=oauth.client_credentials if unattended else None,
            scopes=(own.scopes or ()) if unattended else own.scopes,
            redirect_uri=own.redirect_uri,
            allow_fixed_redirect_uri=bool(own.redirect_uri),
        )
        app = oauth.OAuthApp(
            "Raven",
            store=oauth.FileOAuthStore(files.folder, encryption_key=None),
            authorization_handler=sign_in,
            client_metadata_url=own.client_metadata_url,
            server_settings={url: server},
        )
    except ValueError as error:
        raise RavenError(tr("its oauth settings are wrong: {why}", why=error)) from None
    return app.auth(url, user_id="owner")


async def log_in(settings: ServerSettings, files: Files) -> None:
    auth = auth_for(settings, files, oauth.authorize_in_browser) if settings.url else None
    if auth is None or (settings.oauth and settings.oauth.grant != "browser"):
        raise RavenError(
            tr("{name} has no login: its credentials come from its settings.", name=files.name)
        )
    try:
        await auth.authorize()
    except oauth.PreRegistrationRequiredError as error:
        text = tr(
            "{issuer} takes only registered clients. "
            "Register one with the redirect address {address}, and set oauth.client_id, "
            "oauth.issuer and oauth.redirect_uri.",
            issuer=error.issuer,
            address=error.redirect_uri,
        )
        raise RavenError(text) from None
    except oauth.OAuthError as error:
        raise RavenError(
            tr("The login to {name} failed: {why}.", name=files.name, why=error)
        ) from None


def _client(own: OAuthSettings) -> oauth.RegisteredClient | None:
    if not (own.client_id and own.issuer):
        return None

    async def sign(audience: str) -> str:
        import jwt

        now = int(time.time())
        claims = {"iss": own.client_id, "sub": own.client_id, "aud": audience}
        once = {"iat": now, "exp": now + ASSERTION_SECONDS, "jti": os.urandom(16).hex()}
        return jwt.encode({**claims, **once}, str(own.private_key), own.algorithm)

    return oauth.RegisteredClient(
        issuer=own.issuer,
        client_id=own.client_id,
        client_secret=own.client_secret,
        assertion_provider=sign if own.private_key else None,
    )
