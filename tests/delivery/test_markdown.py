import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rota.delivery import markdown

READER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_~[]()<>&#;!|-+=:.1a é\n", "&amp;", "<b>", "1. ", "~~", "http://a.example"]
tricky = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join)


def inline(source):
    return [token for token in READER.parse(source) if token.type == "inline"][-1].children


@settings(max_examples=400, derandomize=True, deadline=None)
@given(tricky.filter(str.strip))
def test_any_text_reads_back_as_itself_wherever_it_is_put(value):
    for place in ("{}", "above\n{}", "# {}", "- {}", "> {}", "|a|\n|-|\n| {} |"):
        source = place.format(markdown.text(value))
        blocks = [token.type for token in READER.parse(source)]
        assert blocks == [token.type for token in READER.parse(place.format("x"))]
        last = inline(source)[2 * place.startswith("above") :]
        assert [(each.type, each.content) for each in last] == [("text", " ".join(value.split()))]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(tricky.filter(str.strip), tricky)
def test_a_link_is_one_link_whatever_it_holds(title, path):
    url = f"https://example.com/{path}"
    opening, label, closing = inline(f"|a|\n|-|\n| {markdown.link(title, url)} |")
    assert opening.attrs["href"] == READER.normalizeLink(markdown.safe_url(url))
    assert (label.content, closing.type) == (" ".join(title.split()), "link_close")


@pytest.mark.parametrize(
    "prose",
    ["AT&T raises $5.2m (Series A), up 20% - wow!", "snake_case, C# & a < b", "-5% in ~3 days"],
)
def test_ordinary_prose_is_left_alone(prose):
    assert markdown.text(prose) == prose


def test_unseen_characters_are_dropped():
    assert markdown.text("a\x00\x1b\u202e\ud800b\r\n\u2028c") == "ab c"


@pytest.mark.parametrize(
    "url",
    [
        "javascript:alert(1)",
        "data:text/html,x",
        "//example.com",
        "http://",
        "http://[",
        "https://bank.example@evil.example",
        "https://example.com/" + "a" * 2000,
    ],
)
def test_only_a_plain_web_url_becomes_a_link(url):
    assert markdown.link("Title", url) == "Title"
