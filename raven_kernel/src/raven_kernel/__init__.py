"""Raven's kernel. These are its public names; plugins import nothing from its modules."""

from raven_kernel.app import Raven
from raven_kernel.arguments import parse_call
from raven_kernel.commands import (
    config_option,
    json_option,
    print_json,
    print_table,
    raven_options,
    with_raven,
)
from raven_kernel.compatibility import KERNEL_API
from raven_kernel.config import VARIABLES, Config, default_home, key_destination, split_key
from raven_kernel.decisions import Ask, Decision, Deny
from raven_kernel.delivery import Channel, Incoming, Outlet, StreamingOutlet
from raven_kernel.errors import (
    ConfigError,
    ErrorKind,
    ModelError,
    RavenError,
    ToolError,
    explain,
    suggest,
)
from raven_kernel.events import (
    Event,
    MessageAdded,
    ModelFinished,
    ModelStarted,
    Notice,
    ReasoningDelta,
    SessionDeleted,
    TextDelta,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from raven_kernel.execution import Access, Command, Executor, Level, Process
from raven_kernel.findings import Finding
from raven_kernel.hooks import HookResult
from raven_kernel.hookspecs import hookimpl, hookspec
from raven_kernel.language import LANGUAGE, english, phrase, tr
from raven_kernel.log import log_file
from raven_kernel.messages import File, Image, Json, Message, ToolCall, ToolResult, Usage
from raven_kernel.plugins import Plugin, installed
from raven_kernel.private import make_private_folder, open_private, write_private
from raven_kernel.progress import Progress
from raven_kernel.providers import Emit, ModelRequest, ModelResponse, Provider
from raven_kernel.services import (
    APPROVER,
    CHECKUP,
    CLOCK,
    EXECUTOR,
    SESSIONS,
    Approval,
    Approver,
    Clock,
    Service,
)
from raven_kernel.session import (
    CallStarted,
    Record,
    RolledBack,
    Session,
    SessionInfo,
    SessionStore,
    check_session_name,
)
from raven_kernel.settings import Model
from raven_kernel.slash import SlashCommand
from raven_kernel.text import estimate_tokens, shorten, visible, well_formed
from raven_kernel.threads import in_thread
from raven_kernel.tools import Tool, tool
from raven_kernel.turns import Actor, Busy, Mode, Origin, Reply, Rights, Turn, TurnRequest
from raven_kernel.validation import Fault, read_table

__all__ = [
    "APPROVER",
    "CHECKUP",
    "CLOCK",
    "EXECUTOR",
    "KERNEL_API",
    "LANGUAGE",
    "SESSIONS",
    "VARIABLES",
    "Access",
    "Actor",
    "Approval",
    "Approver",
    "Ask",
    "Busy",
    "CallStarted",
    "Channel",
    "Clock",
    "Command",
    "Config",
    "ConfigError",
    "Decision",
    "Deny",
    "Emit",
    "ErrorKind",
    "Event",
    "Executor",
    "Fault",
    "File",
    "Finding",
    "HookResult",
    "Image",
    "Incoming",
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
    "Plugin",
    "Process",
    "Progress",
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
    "SessionDeleted",
    "SessionInfo",
    "SessionStore",
    "SlashCommand",
    "StreamingOutlet",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolFinished",
    "ToolProgress",
    "ToolResult",
    "ToolStarted",
    "Turn",
    "TurnEnded",
    "TurnRequest",
    "TurnStarted",
    "Usage",
    "check_session_name",
    "config_option",
    "default_home",
    "english",
    "estimate_tokens",
    "explain",
    "hookimpl",
    "hookspec",
    "in_thread",
    "installed",
    "json_option",
    "key_destination",
    "log_file",
    "make_private_folder",
    "open_private",
    "parse_call",
    "phrase",
    "print_json",
    "print_table",
    "raven_options",
    "read_table",
    "shorten",
    "split_key",
    "suggest",
    "tool",
    "tr",
    "visible",
    "well_formed",
    "with_raven",
    "write_private",
]
