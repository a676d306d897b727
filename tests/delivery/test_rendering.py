import re
from datetime import UTC, datetime
from email import message_from_bytes, policy
from html import unescape
from html.parser import HTMLParser

import pytest

from rota.delivery import Message, markdown
from rota.delivery.rendering import CUT_NOTICE, compose_mail, slack_payload

DOCUMENT = """\
# Week 1

## New & **good**

1. [Volt](https://example.com/?a=1&b=2) is *new*
   and `small`
   - nested

> quoted

| Source | Runs |
|---|--:|
| news | 7 |

```python
a < b
```
"""
HOSTILE = """\
<script>alert(1)</script> <img src="https://evil.example/a.png" onerror="x">

<!channel> <@U123> &lt;!here&gt; @here @EVERYONE <https://evil.example|bank> `<!here>`
![pixel](https://evil.example/p.png) [js](javascript:alert(1)) <mailto:a@evil.example>
[tab](java&#9;script:x) [![in](https://evil.example/q.png)](data:text/html,x) &#x202e;

```"><script>
<!channel> ``` <b>
```
"""


def message(text, title="Week 1"):
    return Message("id", "document.digest", title, text, {})


def sections(text):
    blocks = slack_payload(message(text))["blocks"]
    return [block["text"]["text"] for block in blocks if block["type"] == "section"]


def mailed(text, title="Week 1"):
    mail = compose_mail(message(text, title), ["a@example.com"], datetime(2027, 1, 4, tzinfo=UTC))
    return message_from_bytes(mail.as_bytes(), policy=policy.default)


def part(mail, kind):
    return mail.get_body((kind,)).get_content()


def elements(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attrs: found.append((tag, dict(attrs)))
    parser.feed(html)
    return found


def test_slack_gets_its_own_markup():
    assert sections(DOCUMENT) == [
        "*New &amp;* *good*\n\n"
        "1. <https://example.com/?a=1&amp;b=2|Volt> is _new_\n   and `small`\n    • nested\n\n"
        "> quoted\n\n• Source: news · Runs: 7\n\n```\na &lt; b\n```"
    ]


def test_the_text_part_reads_well():
    assert part(mailed(DOCUMENT), "plain") == (
        "Week 1\n\nNew & good\n----------\n\n"
        "1. Volt <https://example.com/?a=1&b=2> is new\n   and small\n    • nested\n\n"
        "> quoted\n\n• Source: news · Runs: 7\n\n    a < b\n"
    )


def test_the_html_part_keeps_the_structure_and_shows_the_title_once():
    found = elements(part(mailed(DOCUMENT), "html"))
    tags = [tag for tag, _ in found]
    assert {"h2", "ol", "ul", "blockquote", "table", "pre"} <= set(tags)
    assert tags.count("h1") == 1
    assert dict(found)["a"]["href"] == "https://example.com/?a=1&b=2"
    assert dict(found)["td"]["style"].endswith(";text-align:right")


def test_hostile_text_mentions_nobody_in_slack():
    payload = slack_payload(message(HOSTILE, title="<!channel> @here"))
    assert not re.search(r"<(?!https://evil\.example%7Cbank\|)|@here|@EVERYONE", str(payload))
    assert payload["blocks"][1]["text"]["verbatim"]
    assert not payload["unfurl_links"]
    assert not payload["unfurl_media"]


def test_hostile_text_adds_nothing_to_a_mail():
    html = part(mailed(HOSTILE, title="</title><script>"), "html")
    found = elements(html[html.index("<body") :])
    assert {tag for tag, _ in found} == {"body", "div", "h1", "p", "br", "a", "code", "pre"}
    assert {name for _, attrs in found for name in attrs} == {"style", "href"}
    assert all(attrs["href"].startswith("https://") for tag, attrs in found if tag == "a")
    assert "<script" not in html
    assert "\u202e" not in html


def test_feed_text_cannot_style_slack():
    [section] = sections(markdown.text("*bold* _it_ ~gone~ `code` snake_case"))
    assert re.findall("[*_~`]", section) == ["_"]
    assert section.endswith("snake_case")


def test_a_label_that_poses_as_another_url_is_unmasked():
    assert sections("[https://bank.example](https://evil.example)")[0].endswith(" (evil.example)")
    assert sections("<https://a.example>") == ["<https://a.example|https://a.example>"]


@pytest.mark.parametrize(
    "title",
    [
        "Hi\r\nBcc: eve@example.org",
        "Hi\u2028\x85Bcc: eve@example.org",
        "=?utf-8?q?Hi=0D=0ABcc:_eve@example.org?=",
        "=\x00?utf-8?q?Hi=0ABcc:_eve@example.org?=",
        "é" * 5000,
        "",
    ],
)
def test_a_title_adds_no_header(title):
    mail = mailed("body", title)
    assert mail.keys() == mailed("body").keys()
    assert 0 < len(mail["Subject"]) <= 200
    assert mail["Subject"].isprintable()


@pytest.mark.parametrize(
    "text",
    [
        "&" * 60_000,
        "word " * 12_000,
        "```\n" + "<\n" * 20_000,
        f"- [{'t' * 80}](https://example.com/{'a&' * 200})\n" * 100,
        f"[{'&' * 900}](https://example.com/{'&' * 1900})\n" * 20,
        "a\n\n" * 5000,
    ],
    ids=["escapes", "one line", "code", "links", "huge links", "paragraphs"],
)
def test_long_text_is_cut_between_whole_pieces_and_says_so(text):
    header, *body, notice = slack_payload(message(text, "T" * 500))["blocks"]
    assert len(header["text"]["text"]) == 150
    assert 0 < len(body) <= 48
    assert notice["elements"][0]["text"] == CUT_NOTICE
    for section in (block["text"]["text"] for block in body):
        assert 0 < len(section) <= 3000
        assert section.count("<") == section.count(">")
        assert section.count("```") % 2 == 0
        assert not re.search("&(?!amp;|lt;|gt;)", section)


def test_text_that_fits_is_split_into_sections_with_nothing_lost():
    rows = [f"• item {number} {'x' * 50}" for number in range(150)]
    assert "\n".join(sections("\n".join(rows).replace("•", "-"))).splitlines() == rows


@pytest.mark.parametrize(
    "text", ["", "-", "#", ">" * 500, "- " * 500, "*a " * 500 + "b*" * 500, "![" * 300, "```"]
)
def test_odd_markdown_still_gives_a_message(text):
    assert all(section.strip() for section in sections(text))
    assert part(mailed(text), "plain").startswith("Week 1")


@pytest.mark.parametrize(("noise", "linked"), [("[", False), ("\\[", True)])
def test_a_flood_of_brackets_is_not_searched_for_links(noise, linked):
    first = sections("[a](https://example.com)\n\n" + noise * 2000)[0]
    assert first.startswith("<https://example.com|a>" if linked else "[a](https://example.com)")


def test_a_freak_table_is_mailed_as_text_alone():
    mail = mailed("|a" * 100 + "|\n" + "|-" * 100 + "|\n" + "|b|\n" * 120)
    assert mail.get_content_type() == "text/plain"
    assert mail.get_content().count("a: b") == 120


@pytest.mark.parametrize(
    ("sentence", "url"),
    [
        ("See {}.", "https://example.edu/~lab/a.pdf"),
        ("~5 of {} and ~6", "https://example.edu/~lab/~b/"),
        ("({}), then", "https://example.org/pkg/__init__.py"),
        ("{}", "https://example.org/a*b*c?x=1&copy=2&v=id_"),
        ("**{}**!", "https://example.org/wiki/Rota_(list)"),
        ("_{}_", "https://example.org/@channel"),
        ("资料在{}这里", "https://example.edu/~lab/a.pdf"),
        ("「{}」を参照。", "https://example.org/wiki/東京_2020"),
        ("{}", f"https://example.org/{'a~' * 900}"),
    ],
    ids=lambda value: value[:30],
)
@pytest.mark.parametrize("written", [str, markdown.text], ids=["by a model", "by a feed"])
def test_a_bare_url_arrives_as_a_link_to_itself(sentence, url, written):
    text, target = sentence.format(written(url)), markdown.safe_url(url)
    [(linked, label)] = re.findall(r"<([^|>]+)\|?([^>]*)>", "".join(sections(text)))
    assert unescape(linked) == target
    assert not label or url in unescape(label)
    assert dict(elements(part(mailed(text), "html")))["a"]["href"] == target
    assert part(mailed(text), "plain").count("https") == 1


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("这是**粗体**文字", "这是|*粗体*|文字"),
        ("**注意\uff1a**正文", "*注意\uff1a*|正文"),
        ("これは**「重要」**です", "これは|*「重要」*|です"),
        ("**중요(1)**입니다", "*중요(1)*|입니다"),
        ("ดู`code`และ~~เก่า~~", "ดู|`code`|และ|~เก่า~"),
        ("un**believ**able, (*so*).", "un|*believ*|able, (_so_)."),
        ("**a**`b`", "*a*|`b`"),
        ("имя_файла_два", "имя_файла_два"),
        ("~5 km, 2 * 3", "~5 km, 2 * 3"),
    ],
)
def test_emphasis_reaches_slack_in_any_script(text, sent):
    assert sections(text) == [sent.replace("|", "\u200b")]
