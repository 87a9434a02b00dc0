"""`--dry-run`: a plugin that takes the model call over, to see the request instead."""

from raven_kernel import Json, ModelRequest, RavenError, Turn, hookimpl, tr


class DryRun:
    name = "dry_run"
    leads = True
    body: Json | None = None

    @hookimpl(tryfirst=True)
    async def call_model(self, request: ModelRequest, turn: Turn) -> None:
        models = turn.raven.models
        self.body = models.provider(request.model).render(await models.fit(request, turn))
        raise RavenError(tr("This is a dry run."))
