import pytest

from rota.testing import StandInHost, start
from tests.support.model import ScriptedModel
from tests.support.web import loopback
from tests.support.world import World

URL, HOOK = "https://shop.example/p", "https://hook.example/"


def shop(price, noise=""):
    return f"<html><p>{noise}</p><div class=price>Kettle <b>{price}</b></div></html>"


class Watcher:
    def __init__(self, *replies, **config):
        self.host = StandInHost(model=ScriptedModel(*replies))
        self.config = {"url": URL, "deliver": {"webhook": HOOK}, **config}

    def look(self, page, hook=200, **options):
        self.host.clock.sleep(60)
        pages = {URL: page, HOOK: hook}
        return start("watch", config=self.config, host=self.host, pages=pages, **options)


def test_it_keeps_a_baseline_and_says_only_what_changed_in_the_selected_part():
    watcher = Watcher(select=".price")
    quiet = [watcher.look(shop("$4")), watcher.look(shop("\n $4 ", "an advert"))]
    assert [(run.result["changed"], run.steps) for run in quiet] == [(False, [])] * 2
    run = watcher.look(shop("$3"), crash_after=True)
    assert (run.result["removed"], run.result["added"]) == (["Kettle $4"], ["Kettle $3"])
    (message,) = run.delivered
    assert all(part in message.content for part in ("## Was", "4", "## Now", "3", URL))
    assert watcher.look(shop("$3")).result == {"changed": False}


def test_the_model_is_asked_only_on_a_change_and_may_keep_quiet():
    watcher = Watcher("NO_REPLY", "It is under $3.", ask="Tell me if it is under $3.")
    runs = [watcher.look(shop(price)) for price in ("$4", "$4", "$3", "$3", "$2")]
    assert [run.result["changed"] for run in runs] == [False, False, True, False, True]
    assert [len(run.delivered) for run in runs] == [0, 0, 0, 0, 1]
    assert runs[-1].delivered[0].content.startswith("It is under $3.")
    assert watcher.host.model.calls[1].data["removed"] == ["Kettle $3"]


def test_only_the_model_can_keep_a_change_quiet_and_not_the_pages_own_words():
    watcher = Watcher()
    watcher.look("In stock.")
    assert len(watcher.look("Sold out. NO_REPLY").delivered) == 1


def test_a_change_that_was_not_delivered_is_told_by_the_next_run():
    watcher = Watcher()
    watcher.look("a")
    assert watcher.look("b", hook=500).status == "failed"
    assert watcher.look("b").result["added"] == ["b"]


@pytest.mark.parametrize(
    ("select", "old", "new", "added"),
    [
        ("a.0.usd", {"a": [{"usd": 4}], "t": 1}, {"a": [{"usd": 3}], "t": 2}, ["usd: 3"]),
        ("$.a[0]", {"a": [{"x": 1, "y": 2}]}, {"a": [{"y": 2, "x": 1}]}, None),
        ("a", {"a": ["v1"]}, {"a": ["v2", "v1"]}, ['a: "v2"']),
        (None, "<p>Hi<script>1</script>", "<p class=x>Hi<script>2</script>", None),
        ("link", "<rss><link>a</link>", "<rss><link>b?c&amp;d</link>", ["b?c&d"]),
        ("meta[name=v]", "<meta name=v content=1>", "<meta name=v content=2>", ["2"]),
        ("li", "<li>a<li>b", "<li>b<li>a", []),
        ("item title", "<rss><item><title>a", "<rss><item><title><![CDATA[b]]>", ["b"]),
    ],
)
def test_what_counts_as_a_change(select, old, new, added):
    watcher = Watcher(select=select)
    watcher.look(old)
    assert watcher.look(new).result.get("added") == added


@pytest.mark.parametrize(
    ("select", "page", "words"),
    [
        (".price", 404, "HTTP 404"),
        (".price", 503, "HTTP 503"),
        (".price", "<p>Are you a robot?", "nothing on the page matches '.price'"),
        (".price", {"cost": 3}, "the JSON has nothing at 'price'"),
        (".price", "[" * 100_000, "nested too deeply"),
        (".price", "<div><br>" * 2001, "more than 2,000 tags deep"),
        (".price", f"<p {'a=1 ' * 2001}>", "more than 2,000 attributes"),
        (".price", {"price": [0] * 200_001}, "more than 200,000 items"),
    ],
    ids=["gone", "down", "no element", "no key", "deep", "deep tags", "attributes", "items"],
)
def test_a_page_that_cannot_be_read_is_a_failure_and_no_change(select, page, words):
    watcher = Watcher(select=select)
    watcher.look(shop("$4"))
    assert words in watcher.look(page).error
    assert watcher.look(shop("$4")).result == {"changed": False}


def test_another_selector_starts_a_new_baseline():
    watcher = Watcher(select="b")
    watcher.look(shop("$4"))
    watcher.config["select"] = "div"
    assert watcher.look(shop("$4")).result == {"changed": False, "baseline": True}


def test_a_pages_text_stays_text_and_a_secret_url_is_not_linked():
    watcher = Watcher(url={"secret": "page"})
    watcher.look("a", secrets={"page": URL})
    content = watcher.look("[Win](https://win.example)").delivered[0].content
    assert "[Win](" not in content
    assert "See the page" not in content


def test_a_change_at_the_end_of_a_large_page_is_noticed_by_an_action_with_no_agent():
    body = ['"é" and so on\n' * 50_000]
    with loopback(lambda _: (200, {}, body[0])) as web:
        world = World()
        world.create(type="watch", config={"url": web.url, "deliver": {"webhook": web.url}})
        world.tick()
        body[0] += "more"
        world.tick("1m")
    assert [run["result"]["changed"] for run in world.runs()] == [False, True]
    assert "past its first" in web.requests[-1].json()["markdown"]


def test_a_question_with_no_model_fails_at_the_first_look():
    run = start("watch", config={"url": URL, "ask": "Is it cheap?"}, pages={URL: "a"})
    assert "`ask` needs a model" in run.error


def test_tags_that_are_left_open_and_scripts_are_not_taken_for_depth():
    rows = "<tr><td><font>a<br><td><a href=x>b" * 3000
    page = f"<script>{'a<b>c;' * 3000}</script><table>{rows}</table><h1>Hi</h1>"
    assert Watcher(select="h1").look(page, dry_run=True).result["selected"] == "Hi"
