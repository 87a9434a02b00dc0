"""What Raven says to people is all in its catalogues."""

import re
from string import Formatter

import pytest

from support.phrases import KERNEL, PACKAGES, clicks_phrases, phrases, translations, unmarked

each_package = pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)


def fields(text):
    return {parts[1:] for parts in Formatter().parse(text) if parts[1] is not None}


@each_package
def test_every_sentence_for_a_person_is_marked(package):
    assert unmarked(package) == []


@each_package
def test_the_catalogue_has_just_what_is_said(package):
    known = translations(package)
    borrowed = clicks_phrases() if package == KERNEL else set()
    assert known.keys() - borrowed == phrases(package) - borrowed, "Run `make phrases`."
    for english, chinese in known.items():
        assert re.search("[\u3000-\u9fff\uff00-\uffef]", chinese), english
        assert fields(chinese) == fields(english), english
