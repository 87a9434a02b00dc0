from click.testing import CliRunner
from raven_kernel.testing import call, say

from my_plugin_for_raven.command import command


def test_the_model_can_count_words(raven):
    raven.use("my-plugin")
    count = call("my_plugin_count", text="one two three")
    assert raven.run("How many?", count, say("{result} words")).text == "3 words"


def test_a_reply_is_signed(raven):
    raven.use("my-plugin", signature="-- Raven")
    assert raven.run("Hello", say("Hi")).text == "Hi\n-- Raven"


def test_the_command_counts_the_words_in_a_file(tmp_path):
    (file := tmp_path / "plan.txt").write_text("ship on Friday")
    assert CliRunner().invoke(command, [str(file)]).output == "3\n"
