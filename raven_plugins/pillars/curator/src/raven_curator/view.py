"""What the model sees of a session. Between cuts it only grows at the end."""

from raven_curator.plan import NAME, NO_PLAN, Plan, stored_plan
from raven_kernel import Message, Session


class View:
    """`history` is the session's, as the hooks before the curator have left it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.history: tuple[Message, ...] = ()
        self._sources: list[Message] | None = None
        self._head: tuple[Message, ...] = ()

    def adopt(self, plan: Plan) -> None:
        self.plan, self._sources = plan, None

    def of(self, history: tuple[Message, ...]) -> tuple[Message, ...]:
        self.history = history
        if not self.plan.covers(history):
            self.adopt(NO_PLAN)
        if (sources := [history[index] for index in self.plan.kept]) != self._sources:
            self._sources, self._head = sources, self.plan.head(history)
        return self._head + history[self.plan.through :]


def view_of(session: Session, fallback: str = "") -> View:
    """A fallback's smaller window gets a view of its own, which the session does not store."""
    note = session.notes.get(NAME)
    made_from, view = session.memo.get((View, fallback), (None, None))
    if view is None or made_from is not note:
        view = View(stored_plan(session))
        session.memo[View, fallback] = note, view
    session.memo[View] = view
    return view  # type: ignore[no-any-return]


def last_view(session: Session) -> View | None:
    return session.memo.get(View)
