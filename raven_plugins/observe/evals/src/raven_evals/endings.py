"""What the way a turn ended says of it, with no model asked."""

from dataclasses import dataclass
from typing import Literal

from raven_kernel import Reply, Turn

Verdict = Literal["pass", "fail", "infra"]

STOPPED = "evals.stopped"
OF_THE_ENVIRONMENT = {
    *("auth", "billing", "cap", "config", "not_found", "rate_limit"),
    *("incomplete", "network", "server", "timeout"),
}


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    why: str = ""
    model_labelled: bool = False


def fault_of(turn: Turn | None, reply: Reply) -> Finding | None:
    if reply.status == "failed":
        verdict: Verdict = "infra" if reply.error_kind in OF_THE_ENVIRONMENT else "fail"
        return Finding(verdict, reply.error or "")
    return Finding("fail", turn.state[STOPPED]) if turn and STOPPED in turn.state else None
