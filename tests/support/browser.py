"""Headless Chromium as a phone, driven through chromedriver. It can reach only the loopback."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import urllib3

PHONE = {"width": 360, "height": 740, "pixelRatio": 2}
_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, url):
        self.url = url

    def send(self, method, path, body=None):
        reply = urllib3.request(method, self.url + path, json=body, timeout=60, retries=False)
        assert reply.status == 200, reply.data
        return reply.json()["value"]

    def open(self, url):
        self.send("POST", "/url", {"url": url})

    def value(self, expression):
        return self.send("POST", "/execute/sync", {"script": f"return {expression}", "args": []})

    def find(self, selector):
        """The path of an element, once there is one."""
        found = self.send("POST", "/element", {"using": "css selector", "value": selector})
        return f"/element/{found.popitem()[1]}"


@contextmanager
def phone(profile):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    options = {"binary": chromium, "args": flags, "mobileEmulation": {"deviceMetrics": PHONE}}
    wanted = {"goog:chromeOptions": options, "timeouts": {"implicit": 30_000}}
    with subprocess.Popen([driver, "--port=0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            started = (re.search(r"successfully on port (\d+)", line) for line in process.stdout)
            browser = Browser(f"http://127.0.0.1:{next(filter(None, started))[1]}/session")
            session = browser.send("POST", "", {"capabilities": {"alwaysMatch": wanted}})
            browser.url += f"/{session['sessionId']}"
            try:
                yield browser
            finally:
                browser.send("DELETE", "")
        finally:
            process.terminate()
