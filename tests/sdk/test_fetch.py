import gzip

import pytest

from rota import WebError
from rota.sdk.fetch import MAX_PAGE_BYTES
from rota.testing import context, start
from tests.support.web import loopback


def test_a_page_is_given_whatever_its_status_in_its_own_charset():
    kind = {"Content-Type": "text/html; charset=iso-8859-1"}
    with loopback(lambda _: (404, kind, "café".encode("latin-1"))) as web:
        page = context().fetch(web.url)
    assert (page.status, page.ok, page.text) == (404, False, "café")
    with pytest.raises(ValueError, match=r"\(HTTP 404\) is not JSON"):
        page.json()


def test_json_is_posted():
    with loopback(lambda request: (200, {}, request.body)) as web:
        assert context().fetch(web.url, json={"a": 1}).json() == {"a": 1}
    assert [(r.method, r.headers["content-type"]) for r in web.requests] == [
        ("POST", "application/json")
    ]


def test_a_page_past_the_limit_and_a_private_address_are_refused():
    with loopback(lambda _: (200, {}, b"x" * (MAX_PAGE_BYTES + 1))) as web:
        with pytest.raises(WebError, match="public"):
            context().fetch(web.url, public_only=True)
        assert web.requests == []
        with pytest.raises(WebError):
            context().fetch(web.url)


def test_a_test_gives_the_pages_and_a_step_can_return_one():
    def body(ctx):
        page = ctx.step("get", ctx.fetch, "https://shop.example/price")
        return [page.json(), ctx.fetch("https://shop.example/gone").status]

    pages = {"https://shop.example/price": {"usd": 3}, "https://shop.example/gone": 404}
    assert start(body, pages=pages, crash_after=True).result == [{"usd": 3}, 404]
    assert "no page for" in start(body, pages={}).error


def test_a_passing_failure_that_the_handler_does_not_catch_is_tried_again():
    def body(ctx):
        return ctx.fetch(f"https://shop.example/{ctx.attempt}").text

    lost = WebError("timed out", transient=True)
    pages = {"https://shop.example/1": lost, "https://shop.example/2": "Hello"}
    assert start(body, pages=pages).result == "Hello"


@pytest.mark.parametrize("times", [1, 500])
@pytest.mark.parametrize(
    ("charset", "text"),
    [
        ("cp1251", "Новые домашние аккумуляторы поступили в продажу"),
        ("koi8-r", "Новые домашние аккумуляторы поступили в продажу"),
        ("shift_jis", "家庭用蓄電池の新しい価格が発表されました"),
        ("euc-jp", "家庭用蓄電池の新しい価格が発表されました"),
        ("gbk", "家用电池的新价格今天已经公布了"),
        ("euc-kr", "가정용 배터리의 새로운 가격이 발표되었습니다"),
        ("cp1252", "Größere Akkus für “alle” — déjà vu à 5 €"),
    ],
)
def test_a_page_with_no_label_is_read_in_its_own_charset(charset, text, times):
    page = f"<html><body>{f'<p class=news>{text}</p>' * times}</body></html>"
    with loopback(lambda _: (200, {"Content-Type": "text/html"}, page.encode(charset))) as web:
        assert context().fetch(web.url).text == page


def test_a_stray_byte_does_not_make_utf_8_another_charset():
    with loopback(lambda _: (200, {}, "Новые аккумуляторы".encode() + b"\x85")) as web:
        assert context().fetch(web.url).text == "Новые аккумуляторы…"


def test_max_bytes_limits_a_body_and_what_a_gzip_file_unzips_to():
    with loopback(lambda _: (200, {}, gzip.compress(b"x" * 1000))) as web:
        assert context().fetch(web.url, max_bytes=1000).text == "x" * 1000
        assert len(context().fetch(web.url, max_bytes=999).text) < 100
        with pytest.raises(WebError):
            context().fetch(web.url, max_bytes=10)
        with pytest.raises(ValueError, match="max_bytes should be from 1 to"):
            context().fetch(web.url, max_bytes=0)
