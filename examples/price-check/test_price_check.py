from price_check import PriceConfig, check

from rota.testing import context


def test_a_drop_is_news_only_once(monkeypatch, tmp_path):
    reply = tmp_path / "reply.json"
    reply.write_text('{"price": 3900}')
    monkeypatch.setattr("price_check.urlopen", lambda url, timeout: reply.open())
    config = PriceConfig(url="https://shop.example.com/battery", below=4000)

    first = check(context(), config)
    second = check(context(previous_result=first), config)

    assert (first["dropped"], second["dropped"]) == (True, False)
