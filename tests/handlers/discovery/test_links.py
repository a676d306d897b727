import pytest

from rota.handlers.discovery.entries import shown


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://ann:p/w?d@a.test/feed", "https://a.test/feed"),
        ("https://token@a.test/feed#x", "https://a.test/feed"),
        ("https://a.test:8443/@ann.rss", "https://a.test:8443/@ann.rss"),
        ("https://a.test/?tag=solar&k=abc==&abc", "https://a.test/?tag=solar&k=…&…"),
    ],
)
def test_a_source_is_shown_without_what_may_be_a_credential(url, name):
    assert shown(url) == name
