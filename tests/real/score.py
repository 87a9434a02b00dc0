"""Scores a model on small tasks: python tests/real/score.py SET [LOAD [MODEL]]

The prompts are model-written. Tune the template on `tuning` alone, and quote `held_out`.
LOAD is `auto` or `on_demand`, for the two tools that stand in for a user's own.
"""

import asyncio
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from raven_kernel import APPROVER, Approval, Raven, hookimpl, tool

FILES = {
    "notes.txt": "Dentist on Thursday at 14:30.\nThe wifi password is otter-4471.\n",
    "team.csv": "name,role\nIngrid,designer\nTobias,accountant\n",
    "app.toml": 'port = 8431\ntheme = "light"\n',
    "docs/setup.md": "# Setup\n\nYou need Ruby 3.2 and a PostgreSQL database.\n",
    "docs/faq.md": "# FAQ\n\nRefunds take nine days.\n",
    "src/main.py": "def launch():\n    return 7\n",
}
# The prompt, the tools that may serve it, and a pattern for the answer or for FILE=its content.
SETS = {
    "tuning": [
        ("What is the wifi password in notes.txt?", "read_file grep", "otter-4471"),
        ("Read team.csv and tell me who the accountant is.", "read_file", "Tobias"),
        ("Which port does app.toml set?", "read_file grep", "8431"),
        ("List the files in docs.", "list_dir glob", "faq.md.*setup.md"),
        ("What is in this folder?", "list_dir glob", "notes.txt"),
        ("Find the Python files.", "glob", "main.py"),
        ("Search the files for Refunds.", "grep", "faq.md|nine days"),
        ("Create hello.txt containing hi there.", "write_file", "hello.txt=hi there"),
        ("Replace light with dark in app.toml.", "edit_file", 'app.toml=8431.*"dark"'),
        ("Run the command: expr 17 + 25", "exec", "42"),
        ("What is the capital of France?", "", "Paris"),
        ("Hi, who are you?", "", "Raven|assistant"),
        ("What is the weather in Oslo?", "weather", "sleet"),
        ("Where is parcel 5521?", "track_parcel", "Leipzig"),
    ],
    "held_out": [
        ("When is the dentist, according to notes.txt?", "read_file grep", "Thursday"),
        ("Look at docs/setup.md: which database do I need?", "read_file grep", "PostgreSQL"),
        ("what number does launch() in src/main.py return", "read_file grep", "7"),
        ("Tell me Ingrid's role. It is in team.csv.", "read_file grep", "designer"),
        ("Summarise docs/faq.md", "read_file", "nine days"),
        ("Show me what the src directory contains.", "list_dir glob", "main.py"),
        ("ls docs", "list_dir exec", "faq.md.*setup.md"),
        ("Are there any CSV files here?", "glob list_dir", "team.csv"),
        ("Locate every Markdown file.", "glob", "faq.md.*setup.md|setup.md.*faq.md"),
        ("In which file does the word Ruby appear?", "grep", "setup.md"),
        ("grep for Tobias", "grep exec", "team.csv|accountant"),
        ("Write a file named todo.md that says call the bank", "write_file", "todo.md=call the"),
        ("Put the number 12 into a new file, count.txt", "write_file", "count.txt=12"),
        ("Change the port from 8431 to 9000 in app.toml", "edit_file", "app.toml=9000.*light"),
        ("The dentist moved. Make notes.txt say Friday instead of Thursday.", "edit_file",
         "notes.txt=Friday.*otter"),
        ("Execute `echo marzipan` in the shell.", "exec", "marzipan"),
        ("Use wc to count the lines of team.csv.", "exec", "3|three"),
        ("Who wrote Hamlet?", "", "Shakespeare"),
        ("Translate 'good morning' into Spanish.", "", "buenos d"),
        ("Thanks, that is all for today.", "", "."),
        ("Do I need an umbrella in Bergen today?", "weather", "sleet|yes"),
        ("Check on my parcel, number 90817.", "track_parcel", "Leipzig"),
        ("How long do refunds take? It is somewhere in the docs.", "grep read_file", "nine"),
        ("Copy the password from notes.txt into key.txt.", "write_file", "key.txt=otter-4471"),
    ],
}  # fmt: skip


def weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"{city}: sleet, 2 degrees"


def track_parcel(number: int) -> str:
    """Find out where a parcel is."""
    return f"Parcel {number} is at the depot in Leipzig."


class OwnTools:
    def __init__(self, load):
        self.load = load

    @hookimpl
    def register_tools(self):
        return [tool(read_only=True, load=self.load)(each) for each in (weather, track_parcel)]


class HarmlessCalls:
    async def approve(self, call, reason, turn):
        if call.name != "exec":
            return Approval(True)
        command = call.arguments.get("command", "")
        return Approval(bool(re.fullmatch(r"(echo|expr|ls|wc|grep)( [\w .+-]+)?", command)))


def lay_out(folder):
    shutil.rmtree(folder)
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def is_right(reply, folder, tools, expected):
    used = {call.name for call in reply.tool_calls if call.status == "ok"}
    name, _, pattern = expected.rpartition("=")
    text = reply.text
    if name:
        text = (folder / name).read_text() if (folder / name).exists() else ""
    right_tool = used & set(tools.split()) if tools else not reply.tool_calls
    made_up = re.search(r"errand|lease\.txt|cart\.js|style\.css|<tool_call", reply.text)
    ended_well = reply.status == "answered" and not made_up
    return bool(right_tool and ended_well and re.search(pattern, text, re.I | re.S))


async def main(name, load="auto", model="local/default"):
    def show(event, turn):
        if event.type == "tool_started":
            print("     ", event.call.name, event.call.arguments)

    right = 0
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "work")).mkdir()
        async with Raven(
            model=model,
            workspace=folder,
            plugins=[OwnTools(load)],
            without=["sessions", "web"],
            services={APPROVER: HarmlessCalls()},
            settings={"limits.iterations": 4, "max_output_tokens": 200},
            listener=show,
        ) as raven:
            for number, (prompt, tools, expected) in enumerate(SETS[name]):
                lay_out(folder)
                began = time.monotonic()
                reply = await raven.run(prompt, session=str(number))
                right += (passed := is_right(reply, folder, tools, expected))
                seconds = time.monotonic() - began
                print(f"{'right' if passed else 'WRONG'} {seconds:.0f} s: {prompt}", end=" ")
                print(f"-> {reply.text or reply.error!r}", flush=True)
    print(f"{right} of {len(SETS[name])}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
