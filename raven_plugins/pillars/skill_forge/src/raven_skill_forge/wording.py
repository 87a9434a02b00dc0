"""What happened to a skill, in words for a person."""

from raven_kernel import phrase, tr
from raven_skill_forge.record import Action, Change, Why

ACTIONS: dict[Action, str] = {
    "drafted": phrase("Learned the skill {name}."),
    "revised": phrase("Revised the skill {name}, which was failing."),
    "held": phrase("Revision {number} of the skill {name} waits: `raven skills approve {name}`."),
    "approved": phrase("Activated revision {number} of the skill {name}."),
    "rejected": phrase("Turned down the change to the skill {name}."),
    "edited": phrase("The skill {name} was edited by hand."),
    "rolled_back": phrase("Rolled the skill {name} back to revision {number}."),
    "retired": phrase("Retired the skill {name}."),
    "due": phrase("Consider `raven skills retire {name}`."),
}
REASONS: dict[Why, str] = {
    "untrusted": phrase("Its conversation may have had a stranger's text in it."),
    "personal": phrase("It may repeat a personal detail."),
    "edited": phrase("It would replace what you wrote."),
    "always_ask": phrase("You asked to approve every draft."),
    "failing": phrase("It keeps failing."),
    "unused": phrase("It has long been unused."),
    "worse": phrase("The newer one did worse."),
    "removed": phrase("Its file was removed."),
}


def reason(why: Why) -> str:
    return tr(REASONS[why]) if why else ""


def sentence(name: str, change: Change) -> str:
    what = tr(ACTIONS[change.action], name=name, number=change.revision)
    return f"{what} {reason(change.why)}".rstrip()
