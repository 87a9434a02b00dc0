"""Brings facts into the profile and the notes."""

from collections import defaultdict
from datetime import datetime
from hashlib import sha256

from raven_importer.found import Agent, Fact
from raven_importer.job import Job
from raven_importer.report import Report
from raven_kernel import RavenError, tr, well_formed
from raven_memory import MEMORY


async def bring_memory(job: Job, agent: Agent, report: Report) -> None:
    for path, facts in agent.memory(report):
        batches: dict[tuple[str | None, datetime | None], dict[str, str]] = defaultdict(dict)
        for fact in facts:
            if (key := _key(fact)) not in job.ledger.entries:
                batches[fact.section, fact.when][key] = job.mask(well_formed(fact.text))
        with report.trying(path):
            new = 0
            for (section, when), texts in batches.items():
                new += await _add(job, list(texts.values()), section, when, agent.name)
                job.ledger.record(dict.fromkeys(texts, True))
            report.add(path, "new", count=new)
            report.add(path, "unchanged", count=len(facts) - new)


async def _add(
    job: Job, texts: list[str], section: str | None, when: datetime | None, source: str
) -> int:
    if job.dry_run:
        return len(texts)
    if not (memory := job.raven.find(MEMORY)):
        raise RavenError(tr("The memory plugin did not start."))
    if section:
        return await memory.add_to_profile(texts, section=section, source=source)
    return await memory.add(texts, when=when, source=source)


def _key(fact: Fact) -> str:
    return "fact " + sha256(ascii(fact.text.split()).encode()).hexdigest()[:24]
