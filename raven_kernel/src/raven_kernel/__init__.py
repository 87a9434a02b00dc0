"""Raven's kernel. These are its public names; plugins import nothing from its modules."""

from raven_kernel.app import Raven
from raven_kernel.arguments import parse_call
from raven_kernel.config import default_home
from raven_kernel.decisions import Ask, Decision, Deny
from raven_kernel.delivery import Outlet, StreamingOutlet
from raven_kernel.errors import ConfigError, ErrorKind, ModelError, RavenError, ToolError, suggest
from raven_kernel.events import (
    Event,
    MessageAdded,
    ModelFinished,
    ModelStarted,
    Notice,
    ReasoningDelta,
    TextDelta,
    ToolFinished,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from raven_kernel.execution import Access, Command, Executor, Level, Process
from raven_kernel.hookspecs import hookimpl, hookspec
from raven_kernel.messages import Image, Json, Message, ToolCall, ToolResult, Usage
from raven_kernel.private import make_private_folder, open_private
from raven_kernel.providers import Emit, ModelRequest, ModelResponse, Provider
from raven_kernel.services import (
    APPROVER,
    CLOCK,
    EXECUTOR,
    SESSIONS,
    Approval,
    Approver,
    Clock,
    Service,
)
from raven_kernel.session import CallStarted, Record, RolledBack, Session, SessionInfo, SessionStore
from raven_kernel.settings import Model
from raven_kernel.slash import SlashCommand
from raven_kernel.text import shorten, well_formed
from raven_kernel.threads import in_thread
from raven_kernel.tools import Tool, tool
from raven_kernel.turns import Actor, Busy, Mode, Origin, Reply, Rights, Turn, TurnRequest

__all__ = [
    "APPROVER",
    "CLOCK",
    "EXECUTOR",
    "SESSIONS",
    "Access",
    "Actor",
    "Approval",
    "Approver",
    "Ask",
    "Busy",
    "CallStarted",
    "Clock",
    "Command",
    "ConfigError",
    "Decision",
    "Deny",
    "Emit",
    "ErrorKind",
    "Event",
    "Executor",
    "Image",
    "Json",
    "Level",
    "Message",
    "MessageAdded",
    "Mode",
    "Model",
    "ModelError",
    "ModelFinished",
    "ModelRequest",
    "ModelResponse",
    "ModelStarted",
    "Notice",
    "Origin",
    "Outlet",
    "Process",
    "Provider",
    "Raven",
    "RavenError",
    "ReasoningDelta",
    "Record",
    "Reply",
    "Rights",
    "RolledBack",
    "Service",
    "Session",
    "SessionInfo",
    "SessionStore",
    "SlashCommand",
    "StreamingOutlet",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolFinished",
    "ToolResult",
    "ToolStarted",
    "Turn",
    "TurnEnded",
    "TurnRequest",
    "TurnStarted",
    "Usage",
    "default_home",
    "hookimpl",
    "hookspec",
    "in_thread",
    "make_private_folder",
    "open_private",
    "parse_call",
    "shorten",
    "suggest",
    "tool",
    "well_formed",
]
