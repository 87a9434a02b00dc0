"""Small plugins, made in place."""

from types import SimpleNamespace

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

    async def approve(self, call, reason, turn):
        self.asked.append((call.name, reason))
        return self.approval


def results(request):
    return [message.text for message in request.messages if message.role == "tool"]


def transcript(request):
    return "\n".join(message.content for message in request.messages)
