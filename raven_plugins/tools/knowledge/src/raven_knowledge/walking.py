"""Finds the files of a source, and passes by what is hidden, ignored, linked or a credential."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from raven_files import Job, Walk
from raven_kernel import tr

MAX_FILES = 200_000
DATA = r"\.(json|ya?ml|toml|ini|conf|cfg|properties|xml|txt|[ct]sv|xlsx?|ods)"
KEY_FILE = (
    r"\.netrc|\.?htpasswd|kubeconfig|id_(rsa|dsa|ecdsa|ed25519).*|.*\.env\..*"
    r"|.*\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|1pif|1pux|ovpn|tfstate|tfvars)(\.json)?"
    r"|(my[-_ ])?(passwords|密码)\.(md|docx?|odt|rtf|pdf|html)"
    rf"|.*[-_](key|rsa|ed25519)|(tokens?|auth|cookies|logins|rootkey){DATA}|tokens?"
)
# In a list or a settings file these words name what it holds, but in prose only its subject.
SECRET_WORD = (
    r"credentials?|secrets?|passwords?|(api|access|private)[-_ ]?(key|token)s?|service[-_]account"
    r"|(recovery|backup)[-_ ]?codes|bitwarden|lastpass|密码|密钥"
)
CREDENTIAL = re.compile(
    rf"(?i)({KEY_FILE}|(.*[^a-z])?({SECRET_WORD})(([^a-z].*)?{DATA})?)(\.bak|\.backup|\.old)?"
)
# The last is the lock file of a document that Office has open.
CLUTTER = re.compile(r"\..*|node_modules|__pycache__|.*\.(py[co]|min\.js|map|lock)|.*~|~\$.*")


@dataclass
class Listing:
    files: dict[str, str] = field(default_factory=dict)
    """For each path, a signature that changes whenever the file does."""
    problems: dict[str, str] = field(default_factory=dict)
    withheld: set[str] = field(default_factory=set)
    """What may hold credentials."""


def signature(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


@dataclass(frozen=True)
class _Bounds:
    guarded: Collection[str]
    others: Collection[str]
    withheld: set[str] = field(default_factory=set)

    def searches_skip(self, real: str) -> bool:
        name = os.path.basename(real)
        if CLUTTER.fullmatch(name) or real in self.others or real.casefold() in self.guarded:
            return True
        if CREDENTIAL.fullmatch(name):
            self.withheld.add(real)
        return real in self.withheld

    def follow(self, link: str) -> None:
        return None

    def contains(self, real: str) -> bool:
        return False


def list_files(top: str, guarded: Collection[str], others: Collection[str], job: Job) -> Listing:
    """`guarded` are paths in folded case. `others` are sources, which have their own files."""
    # Whoever can write beside a source must not be able to point it somewhere else.
    if (real := os.path.realpath(top)) != top:
        return Listing(problems={top: tr("it is a link; add {path} in its place", path=real)})
    walk = Walk(bounds := _Bounds(guarded, others), job)
    listing = Listing(problems=walk.unreadable, withheld=bounds.withheld)
    try:
        for path, _ in [(top, top)] if os.path.isfile(top) else walk.files(top):
            try:
                listing.files[path] = signature(os.lstat(path))
            except OSError as error:
                listing.problems[path] = error.strerror or str(error)
            if len(listing.files) > MAX_FILES:
                why = tr(
                    "it has over {most:,} files; add the folders that you need", most=MAX_FILES
                )
                return Listing(problems={top: why})
    except OSError as error:
        listing.problems[top] = error.strerror or str(error)
    return listing
