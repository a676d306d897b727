import subprocess
import sys

import pytest

from rota.handlers.discovery.entries import FeedEntry
from rota.handlers.discovery.ranking.rating import Interests, plain_query, rate

UNRELATED = [
    "Senate delays its vote on the budget",
    "A new opera opens in Vienna",
    "How to bake sourdough bread",
    "Museum returns stolen paintings",
    "Doctors warn of a hard flu season",
    "Actor wins an award for his first film",
]


def ratings(goal, instructions, *titles):
    entries = [FeedEntry(title=title, url="https://news.test/") for title in titles]
    return rate(entries, goal, instructions)


@pytest.mark.parametrize(
    ("goal", "match", "other"),
    [
        ("Find companies that build home batteries", "A battery for every home", "Find that cat"),
        ("Trouver des articles sur l'énergie", "ENERGIE solaire", "Des articles sur le vin"),
        ("Finde Speicher für Häuser", "Neuer Batteriespeicher", "Tipps für den Urlaub"),
        ("Домашние аккумуляторы", "Рынок аккумуляторов", "Погода на завтра"),
        ("寻找家用储能电池", "新型电池发布", "足球比赛结果"),
        ("家庭用の蓄電池を探す", "新しい蓄電池が登場", "今日の天気です"),
        ("가정용 배터리", "새 배터리를 출시", "오늘의 날씨"),
        ("घरेलू बैटरी", "नई बैटरी आई", "बारिश जारी"),
        ("C++ and AI", "C++ in 2027", "Vitamin C is said to be fair"),
    ],
)
def test_the_goal_is_matched_in_any_script(goal, match, other):
    good, bad = ratings(goal, "", match, other)
    assert good.score >= 3
    assert (round(bad.score, 1), bad.why) == (0, "Matches no word of the goal.")


@pytest.mark.parametrize(
    "instructions",
    [
        "Prefer Europe. No consultancies.",
        "No agencies, consultancies or banks, prefer Europe",
        "Europe only, not consultants",
        "Avoid consulting but favour Europe",
        "I don't want consultancies.\nDon't miss Europe.",
        "Consultancies are not relevant; Europe is.",
        "Consultancies should be excluded. Not only Europe.",
        "Europa bevorzugt. Keine Consultants.",
    ],
)
def test_instructions_raise_what_they_prefer_and_lower_what_they_rule_out(instructions):
    titles = ["European battery maker", "Battery maker", "Battery consultancy"]
    preferred, neutral, ruled_out = ratings("home batteries", instructions, *titles)
    assert preferred.score > neutral.score >= 3 > ruled_out.score
    assert "ruled out: consultancy" in ruled_out.why


@pytest.mark.parametrize("goal", ["no-code tools", "Baterias no Brasil"])
def test_not_every_no_is_a_negation(goal):
    assert not Interests.read(goal, "").avoided


def test_ruling_out_a_kind_of_the_topic_keeps_the_topic():
    home, car = ratings("home batteries", "No car batteries", "New battery", "New car battery")
    assert home.score >= 3 > car.score


def test_a_plain_query_leaves_out_the_errand_and_what_is_ruled_out():
    assert plain_query("Find the latest home batteries, not cars") == "home batteries"


def test_reviews_teach_it_and_why_names_the_terms(scout):
    reviews = {
        "Sodium battery plant opens": 9,
        "Sodium battery passes tests": 10,
        "Home battery coupon sale": 1,
        "Coupon for a home battery": 0,
    }
    scout.publish(*reviews)
    scout.run()
    scout.publish("Home battery coupon today", "Battery news", "Cheaper sodium battery")
    scout.run({"dry_run": True})
    assert scout.result["wouldSave"][0]["title"] == "Home battery coupon today"
    scout.review(reviews)
    assert scout.run() == ["Cheaper sodium battery", "Battery news", "Home battery coupon today"]
    assert "scored high: sodium" in scout.drafts[0].why
    assert "coupon" in scout.drafts[2].why.partition("scored low:")[2]


def test_rejections_alone_do_not_turn_it_against_the_goal(scout):
    titles = [f"Home battery coupon {number}" for number in range(8)]
    scout.publish(*titles)
    scout.run()
    scout.review(dict.fromkeys(titles, 0))
    scout.publish("Home battery factory", "Another home battery coupon")
    assert scout.run(min_score=5) == ["Home battery factory"]


@pytest.mark.parametrize(
    ("goal", "match", "named"),
    [
        ("Follow sports news", "Quarterback leads football team to playoffs", "football"),
        ("Find news of space travel", "NASA astronauts reach lunar orbit", "astronauts"),
        ("Track mergers and acquisitions", "Takeover bid: rival agrees to acquire firm", "acquire"),
    ],
)
@pytest.mark.parametrize("others", [[], UNRELATED], ids=["alone", "among others"])
def test_an_entry_that_shares_no_word_with_the_goal_is_found(goal, match, named, others):
    found, *rest = ratings(goal, "", match, *others)
    assert found.score >= 3 > max([0, *(each.score for each in rest)])
    assert found.why.startswith("Close to the goal in meaning: ")
    assert named in found.why


@pytest.mark.parametrize("size", [1, 2, len(UNRELATED)])
def test_the_best_of_a_batch_that_holds_nothing_relevant_scores_low(size):
    assert max(each.score for each in ratings("Find home batteries", "", *UNRELATED[:size])) < 1


def test_all_of_a_batch_that_is_all_relevant_score_high():
    titles = [f"Home battery {each}" for each in ("prices", "tests", "makers", "fires", "rules")]
    assert min(each.score for each in ratings("Find home batteries", "", *titles)) > 5


def test_what_is_ruled_out_stays_out_however_near_and_well_liked(scout):
    scout.agent["instructions"] = "No consultancies."
    scout.publish("Home batteries", "More home batteries")
    scout.review(dict.fromkeys(scout.run(), 10))
    scout.publish("Home batteries, home batteries: a consultancy")
    assert scout.run(min_score=3) == []


def test_reviews_move_entries_that_share_no_word_with_them(scout):
    scout.agent["goal"] = "Follow sports"
    reviews = {"Sports: football quarterback scores": 10, "Sports: yacht sails ocean": 0}
    scout.publish(*reviews)
    scout.run()
    scout.review(reviews)
    scout.publish("Boat crew at sea", "NFL touchdown pass")
    assert scout.run() == ["NFL touchdown pass", "Boat crew at sea"]
    assert "scored high" in scout.drafts[0].why
    assert "scored low" in scout.drafts[1].why


@pytest.mark.parametrize(
    ("goal", "match", "others"),
    [
        ("Häuser", "Ein Haus für alle", ["Größere Züge für die Städte", "Der Bär ist los"]),
        ("Uprawnienia", "Brak uprawnienia", ["Proszę poprawić następujące błędy", "Użyj hasła"]),
        ("Kellonaika", "Kellonaika puuttuu", ["Päivämäärä on väärässä muodossa", "Käyttäjä"]),
        ("permissions", "Une permission de plus", ["La fin des vacances"]),
        ("Квартиры", "Цены на квартиру", ["Погода на завтра"]),
    ],
)
def test_another_language_is_matched_by_its_stems_and_not_by_its_look(goal, match, others):
    found, *rest = ratings(goal, "", match, *others)
    assert found.score >= 3
    assert {round(each.score, 1) for each in rest} == {0}


def test_reviews_teach_it_in_another_language(scout):
    scout.agent["goal"] = "Speicher für das Haus"
    reviews = {"Speicher mit Natrium": 10, "Speicher im Angebot": 0}
    scout.publish(*reviews)
    scout.run()
    scout.review(reviews)
    scout.publish("Ein Angebot für Speicher", "Der Speicher", "Natrium für den Speicher")
    assert scout.run() == ["Natrium für den Speicher", "Der Speicher", "Ein Angebot für Speicher"]


def test_an_english_goal_is_understood_among_feeds_in_another_language():
    german = [f"Die Bahn ist auch am {day}. Tag nicht in der Stadt" for day in range(40)]
    found, *rest = ratings("Follow the sports", "", "Football is in the air", *german)
    assert found.score >= 3 > max(each.score for each in rest)


@pytest.mark.parametrize(
    ("goal", "query"),
    [
        ("Track changes in interest rates", "changes interest rates"),
        ("Find and monitor news about search engines", "search engines"),
        ("I am looking for computer monitors", "computer monitors"),
        ("Keep track of van conversions in the US", "van conversions US"),
    ],
)
def test_a_word_of_the_errand_may_be_the_topic(goal, query):
    assert plain_query(goal) == query


@pytest.mark.parametrize("goal", ["", "Find anything", "?"])
def test_with_no_topic_every_entry_is_middling(goal):
    assert {each.score for each in ratings(goal, "", "Football", "", "?")} == {5}


def test_ranking_leaves_the_process_as_it_was_and_loads_no_hub_client():
    code = """if True:
        import logging, os, sys
        before = dict(os.environ)
        from rota.handlers.discovery.entries import FeedEntry
        from rota.handlers.discovery.ranking.rating import rate
        assert rate([FeedEntry(title="Football", url="")], "sports")[0].score >= 3
        assert (dict(os.environ), logging.root.handlers) == (before, [])
        assert not {"huggingface_hub", "requests", "wordllama"} & sys.modules.keys()
        assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) == 1
    """
    subprocess.run([sys.executable, "-c", code], check=True, env={})
