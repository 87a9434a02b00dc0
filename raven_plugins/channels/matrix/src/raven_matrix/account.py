"""Signs in, with the token of the settings or with one that the password has got."""

from pathlib import Path

from raven_channels import Undeliverable
from raven_kernel import Json, RavenError, tr
from raven_matrix.homeserver import Homeserver, SignedOut
from raven_matrix.settings import Settings
from raven_matrix.stored import SignIn, digest


class Account:
    def __init__(self, home: Path, settings: Settings, server: Homeserver) -> None:
        self._settings, self._server = settings, server
        self.secrets = home / "secrets" / "matrix"
        # A token is never shown to another server than the one that gave it.
        self._file = self.secrets / f"{digest(str(settings.homeserver), settings.user)}.json"

    async def sign_in(self) -> str:
        """Gives the id of the device."""
        if self._settings.password:
            return await self._by_password(self._settings.password.get_secret_value())
        assert self._settings.token
        try:
            return await self._by_token(self._settings.token.get_secret_value().strip())
        except SignedOut:
            text = tr("The homeserver does not know the token. Set a new plugins.matrix.token.")
            raise RavenError(text) from None

    async def _by_token(self, token: str) -> str:
        self._server.token = token
        return self._device(await self._server.get("account", "whoami"))

    async def _by_password(self, password: str) -> str:
        kept = SignIn.read(self._file)
        login: Json = {
            "type": "m.login.password",
            "identifier": {"type": "m.id.user", "user": self._settings.user},
            "password": password,
            "initial_device_display_name": "Raven",
        }
        try:
            if kept.token:
                return await self._by_token(kept.token)
        except SignedOut as signed_out:
            login |= {"device_id": kept.device} if signed_out.soft else {}
        self._server.token = ""
        try:
            given = await self._server.post("login", body=login)
        except Undeliverable as refusal:  # the letters can wait for a better password
            text = tr("Check plugins.matrix.user and password. {why}", why=refusal)
            raise RavenError(text) from None
        await SignIn(token=given["access_token"], device=given["device_id"]).write(self._file)
        self._server.token = given["access_token"]
        return self._device(given)

    def _device(self, said: Json) -> str:
        if (user := said.get("user_id")) != self._settings.user:
            text = tr("The sign-in is that of {user}. Correct plugins.matrix.user.", user=user)
            raise RavenError(text)
        if not said.get("device_id"):
            raise RavenError(tr("The token has no device. Use a password, or a login's token."))
        return str(said["device_id"])
