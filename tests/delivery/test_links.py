"""No label hides where its link leads, in any channel."""

import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rota.delivery.parsing import safe_markdown
from tests.delivery.test_rendering import DOCUMENT, HOSTILE, elements, mailed, part, sections

# A webhook's receiver, with HTML, images and references all on.
RECEIVER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
EVIL = "https://evil.example/x"
LABELS = [
    "www.paypal.com",
    "PayPal.com/login",
    "https://paypal.com",
    "Log in at paypal.com today",
    "help@paypal.com",
    "192.168.0.1",
    "www.p\u0430ypal.c\u043em",
    "paypal\u2024com",
    "paypal\u3002com",
    "paypal\ua4f8com",
    "paypal\u200b.\u200dc\u00adom",
    "paypal\u200a.\u200acom",
    "paypal . com",
    "paypal&#46;com",
    "**pay**pal.`com`",
    "![paypal.com](https://a.example/logo.png)",
    "<https://paypal.com>",
    "evil.example@paypal.com",
    "https://evil.example.paypal.com",
]
SHAPES = [
    *(f"[{label}]({EVIL})" for label in LABELS),
    f'[paypal.com](<{EVIL}> "https://paypal.com")',
    f"[paypal.com][1]\n\n[1]: {EVIL}",
    f"[paypal.com]\n\n[paypal.com]: {EVIL}",
    f"www.[paypal]({EVIL}).com",
    f"[paypal]({EVIL})[.]({EVIL})[com]({EVIL})",
    "[paypal.com](https://paypal.com@evil.example/)",
    "<https://paypal.com@evil.example/>",
    f'<a href="{EVIL}">paypal.com</a>',
    f"https://a.example/[paypal.com]({EVIL})",
    f"|a|\n|-|\n|[paypal.com]({EVIL})|",
    f"> 1. # [paypal.com]({EVIL})",
    f"[paypal.com]({EVIL}) " + "[" * 2001,
]


def seen(html):
    return unescape(re.sub(r"<[^>]*>", "", html))


def as_read(text):
    mail = mailed(text)
    return [
        re.sub(r"<[^|>]*\|", "", "".join(sections(text))),
        seen(part(mail, "html")),
        part(mail, "plain"),
        seen(RECEIVER.render(safe_markdown(text))),
    ]


@pytest.mark.parametrize("text", SHAPES, ids=lambda text: ascii(text[:40]))
def test_the_real_host_shows(text):
    assert all(re.search(r"evil\.example(?![.@]\w)", each) for each in as_read(text))


@pytest.mark.parametrize("shape", ["{0}", "<{0}>", "[{0}]({0})", "[paypal.com]({0})"])
def test_a_look_alike_host_is_spelt_out(shape):
    assert all(
        "(xn--pypal-4ve.com)" in each for each in as_read(shape.format("https://p\u0430ypal.com"))
    )


@pytest.mark.parametrize(
    "text",
    [
        DOCUMENT,
        "[Volt raises $5.2m. It\u2019s big\u2014very](https://example.com/a), a < b",
        "[Example.com/a](https://www.example.com/b) and https://example.com/~c.",
    ],
)
def test_honest_markdown_is_left_as_it_is(text):
    assert safe_markdown(text) == text
    assert not any("(example.com)" in each or "(www." in each for each in as_read(text))


def test_markdown_that_is_written_afresh_keeps_its_structure():
    text = (
        f"{DOCUMENT}\n---\n\n- a\n\n  > b\n  > ```\n  > <b>\n  > ```\n- ~~c~~ <https://a.example>\n"
    )
    assert safe_markdown(text) != text
    assert RECEIVER.render(safe_markdown(text)) == RECEIVER.render(text)


PIECES = [
    *"[]()!`\\|<>*\n ",
    *("\n\n", "- ", "> ", "    ", "```", "|a|\n|-|\n", "&#10;", "]: ", "https://a.example/"),
    *("paypal.com", f"]({EVIL})", f"[paypal.com]({EVIL})", "![](x)", "<img src=x>", HOSTILE),
]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_a_receiver_gets_no_html_no_image_and_no_disguise(text):
    html = RECEIVER.render(safe_markdown(text))
    found = elements(html)
    assert not {"img", "script", "b"} & {tag for tag, _ in found}
    assert all(attrs["href"].startswith("https://") for tag, attrs in found if tag == "a")
    for label, after in re.findall(f'(?s)<a href="{EVIL}">(.*?)</a>(?=(.{{0,15}}))', html):
        assert "paypal.com" not in label or after == " (evil.example)"
