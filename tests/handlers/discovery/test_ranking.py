import pytest

from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.interests import Interests, plain_query
from rota.handlers.discovery.ranking import rate


def ratings(goal, instructions, *titles):
    entries = [Entry(title=title, url="https://news.test/") for title in titles]
    return rate(entries, Interests.read(goal, instructions), [])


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
        ("C++ and AI", "C++ in 2027", "C# is said to be fair"),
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
