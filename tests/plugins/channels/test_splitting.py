import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_channels import split, utf16_units

FAMILY = "👨\u200d👩\u200d👧"


def escaped(text):
    return utf16_units(text.replace("!", "\\!"))


@pytest.mark.parametrize(("piece", "count"), [("😀", 5000), ("!", 4000), (FAMILY, 2000)])
def test_parts_fit_after_formatting_and_split_no_character(piece, count):
    parts = list(split(piece * count, 4096, escaped))
    assert "".join(parts) == piece * count and len(parts) > 1
    assert all(escaped(part) <= 4096 and not part.replace(piece, "") for part in parts)


@pytest.mark.parametrize("code", ["print('hello')\n" * 600, "x" * 9000 + "\n"])
def test_a_code_block_is_closed_and_opened_again(code):
    parts = list(split(f"```python\n{code}```", 4096, escaped))
    inner = [re.fullmatch(r"(?s)```python\n(.*)\n```", part)[1] for part in parts]
    assert "".join(inner).replace("\n", "") == code.replace("\n", "")
    assert len(parts) == 3 and max(map(escaped, parts)) <= 4096


def test_a_break_comes_between_paragraphs_if_it_can():
    assert list(split("One two three.\n\nFour five.", 20)) == ["One two three.", "Four five."]


PIECES = ["word ", "\n", "\n\n", "\n```py\n", "\n```\n", "\n~~~~\n", "😀", "!", "文。", "x" * 50]


@given(st.lists(st.sampled_from(PIECES), max_size=80).map("".join), st.integers(30, 200))
def test_every_part_fits_and_no_word_is_lost(text, limit):
    def words(text):
        return re.sub(r"[\s`~py]", "", text)

    parts = list(split(text, limit, escaped))
    assert all(part.strip() and escaped(part) <= limit for part in parts)
    assert words("".join(parts)) == words(text)
