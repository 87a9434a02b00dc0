"""The child process. It reads a job from stdin, reports on stdout, and serves until stdin ends."""

import json
import os
import sys
import threading
from pathlib import Path

from raven_kernel import LANGUAGE, ConfigError, ModelError, RavenError, tr
from raven_local import template
from raven_local.engine import Job
from raven_local.names import Repository, parse_name
from raven_local.shelf import ModelFile, obtain

ERRORS_ONLY = 1
# llama.cpp notices only between batches that a request was given up.
BATCH_TOKENS = 128
OTHER_CONVERSATIONS_MIB = 1024
# A small model can repeat itself until its window is full. max_output_tokens outranks this.
SMALL_MODEL_OUTPUT_TOKENS = 1024


def main() -> None:
    reports = open(os.dup(1), "w", buffering=1)  # noqa: SIM115 - it lasts as long as the process
    os.dup2(2, 1)

    def report(kind: str, text: str) -> None:
        print(json.dumps([kind, text]), file=reports)

    job = Job(**json.loads(sys.stdin.readline()))
    LANGUAGE.set(job.language)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    # Threads that spin while they wait make a model many times slower on a busy computer.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        import xllamacpp  # type: ignore[import-untyped]

        source = parse_name(job.name)
        if isinstance(source, Repository):
            model = obtain(source, Path(job.folder), lambda text: report("notice", text))
        else:
            model = ModelFile(source, takes_our_template=False)
    except RavenError as error:
        kinds: dict[type, str] = {ConfigError: "refused", ModelError: "offline"}
        report(kinds.get(type(error), "failed"), str(error))
    except ImportError as error:
        advice = (
            tr("Install libgomp1.")
            if "libgomp" in str(error)
            else tr("Reinstall the local plugin.")
        )
        report("failed", tr("Cannot run local models: {why}. {advice}", why=error, advice=advice))
    except Exception as error:
        report(
            "failed",
            tr(
                "Cannot prepare local/{name}: {kind}: {why}",
                name=job.name,
                kind=type(error).__name__,
                why=error,
            ),
        )
    else:
        try:
            server = xllamacpp.Server(_parameters(model, job))
        except RuntimeError:
            os._exit(1)  # llama.cpp has logged why
        report("ready", server.listening_address)
    threading.Event().wait()


def _end_with_the_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def _parameters(model: ModelFile, job: Job) -> object:
    import xllamacpp

    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(model.path)
    parameters.hostnames, parameters.port, parameters.api_keys = ["127.0.0.1"], 0, [job.key]
    parameters.ui = parameters.endpoint_slots = parameters.warmup = False
    parameters.verbosity = ERRORS_ONLY
    parameters.n_ctx = job.window
    parameters.n_batch = parameters.n_ubatch = BATCH_TOKENS
    parameters.cache_ram_mib = OTHER_CONVERSATIONS_MIB
    if job.threads:
        parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = job.threads
    if model.takes_our_template:
        # The file holds the template of the day it was converted.
        parameters.chat_template = template.text()
        parameters.n_predict = SMALL_MODEL_OUTPUT_TOKENS
    return parameters


if __name__ == "__main__":
    main()
