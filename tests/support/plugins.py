"""Small plugins, made in place."""

from types import SimpleNamespace

from raven_broker import BROKER, Answer
from raven_kernel import Approval, hookimpl


def plugin(name="mine", *hooks, tools=(), **declared):
    """A plugin from hook functions, tools and declarations such as `requires`."""
    members = {hook.__name__: hook for hook in hooks}
    for hook in members.values():
        if not hasattr(hook, "raven_impl"):
            hookimpl(hook)
    if tools:
        members["register_tools"] = hookimpl(lambda: list(tools))
    return SimpleNamespace(name=name, **members, **declared)


def hooks(*functions, tools=()):
    return plugin("mine", *functions, tools=tools)


def toolbox(*tools):
    return plugin("toolbox", tools=tools)


class Person:
    """An approver who gives the same answer to every question."""

    def __init__(self, granted, reason=""):
        self.approval = Approval(granted, reason)
        self.asked = []

    async def approve(self, call, asks, turn):
        self.asked.append((call.name, " ".join(ask.reason for ask in asks)))
        return self.approval


class Answering:
    """A respondent for the broker. Each answer is an `Answer`, or the number of a choice."""

    def __init__(self, raven, *answers):
        self.answers, self.questions = list(answers), []
        raven.service(BROKER).attach(self)

    async def ask(self, question, turn):
        self.questions.append(question)
        answer = self.answers.pop(0)
        return Answer(answer) if isinstance(answer, int) else answer


class Pretend:
    """An executor that only notes what it was given, so that any command can be tried."""

    def __init__(self, sandboxed):
        self.sandboxed, self.commands = sandboxed, []

    async def start(self, command):
        self.commands.append(command)
        return self

    def take_output(self):
        return "ran"

    async def wait(self):
        return 0

    async def stop(self):
        pass


def results(request):
    return [message.text for message in request.messages if message.role == "tool"]


def transcript(request):
    return "\n".join(message.content for message in request.messages)
