"""Copies skills into the home folder."""

import os

from raven_importer.found import Agent
from raven_importer.job import Job
from raven_importer.report import Report
from raven_kernel import tr
from raven_skills import check_name, copy_skill, read_skill_file


async def bring_skills(job: Job, agent: Agent, report: Report) -> None:
    for folder in agent.skills(report):
        with report.trying(folder):
            skill = read_skill_file(folder / "SKILL.md")
            key, target = f"skill {skill.name}", job.raven.home / "skills" / skill.name
            if job.ledger.entries.get(key) == agent.name:
                report.add(skill.name, "unchanged")
            elif not skill.description:
                report.add(folder, "failed", skill.problem or tr("It has no description."))
            elif key in job.ledger.entries or os.path.lexists(target):
                report.add(skill.name, "skipped", tr("The name is taken."))
            else:
                check_name(skill.name)
                if not job.dry_run:
                    copy_skill(folder.resolve(), target)
                job.ledger.record({key: agent.name})
                report.add(skill.name, "new", skill.problem or "")
