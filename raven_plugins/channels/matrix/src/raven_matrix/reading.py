"""What a message event says. Its content is whatever the sender's program put there."""

import html
import re
from urllib.parse import unquote

from pydantic import BaseModel, Field, ValidationError

from raven_kernel import Json, well_formed

FILES = {"m.image", "m.file", "m.audio", "m.video"}
WORDS = {"m.text", "m.emote", "m.location"}
# The server answers a look-up of any other id with an error that does not pass.
EVENT_ID = re.compile(r"\$[!-~]{1,254}")
REPLY_FALLBACK = re.compile(r"> (\* )?<@.*\n(>.*\n)*\n?")
PILL = re.compile(r"""href=["']https://matrix\.to/#/([^"'?<>]{1,800})[^<>]{0,200}>([^<]{0,300})<""")


class Target(BaseModel, defer_build=True):
    event_id: str = ""


class Relation(BaseModel, defer_build=True):
    rel_type: str | None = None
    event_id: str | None = None
    is_falling_back: bool = False
    reply_to: Target | None = Field(None, alias="m.in_reply_to")


class Mentions(BaseModel, defer_build=True):
    user_ids: list[str] = []


class Content(BaseModel, defer_build=True):
    msgtype: str
    body: str
    formatted_body: str | None = None
    filename: str | None = None
    url: str | None = None
    file: Json | None = None
    geo_uri: str | None = None
    relation: Relation | None = Field(None, alias="m.relates_to")
    mentions: Mentions | None = Field(None, alias="m.mentions")

    @classmethod
    def of(cls, event: Json) -> "Content | None":
        """None for what calls for no answer: a notice, which is how bots speak, or an edit."""
        try:
            content = cls.model_validate(event.get("content"))
        except ValidationError:
            return None
        edit = content.relation and content.relation.rel_type == "m.replace"
        wanted = event.get("type") == "m.room.message" and content.msgtype in FILES | WORDS
        return content if wanted and not edit else None

    @property
    def replies_to(self) -> str:
        """A message in a thread names the one before it, without being a reply."""
        if (relation := self.relation) and relation.reply_to and not relation.is_falling_back:
            return _event_id(relation.reply_to.event_id)
        return ""

    @property
    def thread(self) -> str:
        """The id of its first message."""
        if (relation := self.relation) and relation.rel_type == "m.thread":
            return _event_id(relation.event_id or "")
        return ""

    def text_for(self, user: str, name: str) -> tuple[str, bool]:
        """The text without a mention that opens it, and whether that user is mentioned at all."""
        text, id = self._text(), re.escape(user) + r"(?![\w-]|[.:]\w)"
        own_html = (self.formatted_body or "").rpartition("</mx-reply>")[2]
        pills = [label for to, label in PILL.findall(own_html) if unquote(to) == user]
        listed = self.mentions is not None and user in self.mentions.user_ids
        link = r"\[[^\]\n]{0,300}\]\(https://matrix\.to/#/(?:@|%40)"
        link += re.escape(user[1:]).replace(":", "(?::|%3[Aa])") + r"\)"
        if not (listed or pills or re.search(id, text)):
            return text, False
        labels = [rf"@?{re.escape(html.unescape(each))}(?!\w)" for each in pills[:1] if each]
        labels += [rf"@?{re.escape(name)}(?=[:,]| /)"] if name else []
        mention = "|".join([link, id, *labels])
        rest = re.sub(rf"\A(?:{mention})[:,]?\s*", "", text)
        if rest.startswith("/"):
            rest = re.sub(rf" (?:{mention})\Z", "", rest).rstrip()
        return rest or text, True

    def _text(self) -> str:
        if self.msgtype in FILES and self.filename in (None, self.body):
            return ""  # the body is the file's name, and no caption
        quoted = self.relation and self.relation.reply_to and REPLY_FALLBACK.match(self.body)
        text = self.body[quoted.end() :] if quoted else self.body
        return well_formed(f"{text} {self.geo_uri or ''}".strip())


def _event_id(text: str) -> str:
    return text if EVENT_ID.fullmatch(text) else ""
