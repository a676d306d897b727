"""No request is made here: each test only looks at what would make one."""

from base64 import b64encode

import pytest

from rota.adapters.web import manager_for


@pytest.fixture(autouse=True)
def proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "ann:p%40ss@127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "near.example:8443")


def test_a_proxys_login_is_decoded():
    manager = manager_for("https://rota.example")
    assert manager.proxy.url == "http://127.0.0.1:3128"
    login = b64encode(b"ann:p@ss").decode()
    assert manager.proxy_headers == {"Proxy-Authorization": f"Basic {login}"}


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1:8642", "[::1]", "near.example:8443"])
def test_this_machine_and_exempt_hosts_are_reached_directly(host):
    assert manager_for(f"https://{host}/").proxy is None
