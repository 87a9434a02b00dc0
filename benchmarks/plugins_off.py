"""What 100 installed plugins that are off add to a one-shot. Run it on an idle machine."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from run import Bench, Endpoint, install

PLUGINS = 100


def install_plugins(folder, group):
    """As pip leaves them. Importing one ends the run, which the benchmark would report."""
    for name in (f"extra_{number}" for number in range(PLUGINS)):
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("import os; os._exit(9)")
        (info := folder / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n\n" + "A README.\n" * 500)
        (info / "entry_points.txt").write_text(
            f"[{group}]\n{name} = {name}\n\n[raven.commands]\n{name} = {name}:command\n"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--raven", type=Path, help="measure this program, and install nothing")
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Endpoint() as endpoint:
        scratch = Path(name)
        program = options.raven.absolute() if options.raven else install(scratch / "venv")
        bench = Bench(program, scratch, endpoint)
        tables = "".join(f"[plugins.extra_{n}]\nenabled = false\n" for n in range(PLUGINS))
        for case in ("none", "optional", "disabled"):
            (scratch / case).mkdir()
            (scratch / f"{case}.toml").write_text(tables if case == "disabled" else "")
        install_plugins(scratch / "optional", "raven.optional")
        install_plugins(scratch / "disabled", "raven.plugins")
        seconds = {"none": [], "optional": [], "disabled": []}
        for _ in range(options.runs):
            for case, samples in seconds.items():
                bench.environment["PYTHONPATH"] = str(scratch / case)
                samples.append(bench.turn(1, "--config", scratch / f"{case}.toml")[0])
    for case, samples in seconds.items():
        added = median(samples) / median(seconds["none"]) - 1
        print(f"{case:10}{median(samples):7.3f} s {added:+7.1%}")


if __name__ == "__main__":
    main()
