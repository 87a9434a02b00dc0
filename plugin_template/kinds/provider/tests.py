import json

import pytest
from raven_kernel.testing.contracts import ProviderContract


class Vendor:
    """The far side of the provider, as the contract drives it: a script that keeps its input."""

    def __init__(self, folder):
        self.folder = folder
        script = 'cd "$0"; { cat; echo; } >> requests; cat answer || exec sleep 5'
        self.program = ["sh", "-c", script, str(folder)]
        (folder / "requests").touch()

    def says(self, text, calls, finish):
        calling = ({"call": [call.id, call.name, call.arguments]} for call in calls)
        self._prints({"text": text}, *calling, {"finish": finish, "tokens": [100, 7]})

    def breaks_off(self, text):
        self._prints({"text": text})

    def fails(self, kind):
        self._prints({"error": kind, "why": "The test says so."})

    def stalls(self):
        (self.folder / "answer").unlink(missing_ok=True)

    def requests(self):
        return (self.folder / "requests").read_text().split("\n")[:-1]

    def _prints(self, *events):
        (self.folder / "answer").write_text("".join(f"{json.dumps(each)}\n" for each in events))


class TestProvider(ProviderContract):
    plugin = "my-plugin"

    @pytest.fixture
    def vendor(self, raven, tmp_path):
        vendor = Vendor(tmp_path)
        raven.use(self.plugin, program=vendor.program)
        return vendor


def test_the_parrot_says_it_back(raven):
    raven.use("my-plugin").settings["model"] = "my-plugin/parrot"
    assert raven.run("Hello").text == "You said: Hello"
