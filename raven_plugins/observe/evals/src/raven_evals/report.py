"""Shows a run's results, with the variants side by side."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import click

from raven_evals.running import Run
from raven_evals.trial import Result
from raven_kernel import Json, Usage, print_table, tr, visible


def as_data(run: Run) -> Json:
    return {
        "format": 1,
        "interrupted": run.interrupted,
        "planned": run.planned,
        "variants": _totals(run),
        "results": run.results,
    }


def show(run: Run) -> None:
    totals, cells = _totals(run), defaultdict(list)
    for result in run.results:
        cells[result.task, result.variant].append(result)
        cells["", result.variant].append(result)

    def scores(task: str) -> list[str]:
        return [_score(cells[task, variant.name]) for variant in run.variants]

    print_table(
        [
            ["", *(variant.name for variant in run.variants)],
            *([task.name, *scores(task.name)] for task in run.tasks),
            [""] * (1 + len(totals)),
            [tr("passed"), *scores("")],
            [tr("tokens in"), *(f"{each['usage'].input_tokens:,}" for each in totals)],
            [tr("tokens out"), *(f"{each['usage'].output_tokens:,}" for each in totals)],
            [tr("cost"), *("?" if e["cost"] is None else f"${e['cost']:.4f}" for e in totals)],
            [tr("time"), *(f"{each['seconds']:.1f} s" for each in totals)],
        ]
    )
    if any(result.model_labelled for result in run.results):
        click.echo(tr("* Model-labelled: a judge's word decided it."))
    for result in run.results:
        if result.verdict != "pass":
            _explain(result, run.repeat)
    if run.interrupted:
        text = tr("Interrupted after {done} of {all} runs.", done=len(run.results), all=run.planned)
        click.echo(f"\n{text}")


def exit_status(run: Run) -> int:
    verdicts = {result.verdict for result in run.results}
    return 130 if run.interrupted else 1 if "fail" in verdicts else 3 if "infra" in verdicts else 0


def _totals(run: Run) -> list[Json]:
    totals = []
    for variant in run.variants:
        own = [result for result in run.results if result.variant == variant.name]
        counts = Counter(result.verdict for result in own)
        costs = [result.cost for result in own if result.cost is not None]
        totals.append(
            {
                "name": variant.name,
                "pass": counts["pass"],
                "fail": counts["fail"],
                "infra": counts["infra"],
                "usage": sum((result.usage for result in own), Usage()),
                "cost": sum(costs) if len(costs) == len(own) else None,
                "seconds": round(sum(result.seconds for result in own), 3),
            }
        )
    return totals


def _score(results: Sequence[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    judged = counts["pass"] + counts["fail"]
    mark = "*" * any(result.model_labelled for result in results)
    score = f"{counts['pass']}/{judged}{mark}" if judged else "-"
    return f"{score} ({counts['infra']} infra)" if counts["infra"] else score


def _explain(result: Result, repeat: int) -> None:
    number = f" #{result.repetition}" * (repeat > 1)
    lines = [f"{result.verdict}  {result.task}{number}  {result.variant}"]
    for each in result.checks:
        if each.verdict != "pass":
            lines.append(f"{each.check}{'*' * each.model_labelled}: {each.why}")
    if result.needed_approval:
        lines.append(tr("A call needed approval, and nobody was there to give it."))
    lines += [f"raven trajectory replay {trace}" for trace in result.traces]
    click.echo("\n" + "\n  ".join(visible(" ".join(line.splitlines())) for line in lines))
