"""Text from a model or a tool stays text on a platform."""

from html import unescape

from hypothesis import given
from hypothesis import strategies as st

from raven_channels import escaped, fenced, to_html

MARKUP = st.text("ab _*`[]()<>!~&#\\;:/", min_size=1, max_size=30)


def test_html_stays_text_and_an_image_is_only_a_link():
    html = to_html("<b>a</b> **b** ![c](https://example.com/c) [d](javascript:e)")
    assert html == (
        '<p>&lt;b&gt;a&lt;/b&gt; <strong>b</strong> !<a href="https://example.com/c">c</a> '
        "[d](javascript:e)</p>"
    )


@given(MARKUP.map(str.strip).filter(bool))
def test_escaped_text_shows_as_it_is(text):
    shown = to_html(escaped(text)).removeprefix("<p>").removesuffix("</p>")
    assert "<" not in shown and unescape(shown) == text


@given(st.lists(MARKUP, min_size=1).map("\n".join))
def test_no_text_closes_its_fence(text):
    shown = to_html(fenced(text)).removeprefix("<pre><code>").removesuffix("\n</code></pre>")
    assert "<" not in shown and unescape(shown) == text
