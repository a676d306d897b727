from ipaddress import ip_address, ip_network

import pytest

from rota.adapters.web import permits

NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.1.2.3 100.64.0.1 127.0.0.1 127.255.0.9 169.254.10.10 172.16.0.1 192.0.0.200
    192.0.2.1 192.88.99.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%1 fec0::1 fd12::1 ff0e::1 2001:db8::1 3fff::1
    ::ffff:127.0.0.1 ::ffff:100.64.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1
    64:ff9b::10.0.0.1 64:ff9b:1::10.0.0.1 2002:a00:1:: 2001:0:a00:1::
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_is_refused(address):
    assert not permits(ip_address(address))


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "172.32.0.1", "2606:2800::1", "::ffff:9.9.9.9", "64:ff9b::9.9.9.9"]
)
def test_a_public_address_is_permitted(address):
    assert permits(ip_address(address))


@pytest.mark.parametrize(
    ("address", "permitted"),
    [("10.1.2.3", True), ("::ffff:10.1.2.3", True), ("fd12::1", True), ("10.2.0.1", False)],
)
def test_the_operator_can_allow_networks(address, permitted):
    allow = [ip_network("10.1.0.0/16"), ip_network("fd12::/16")]
    assert permits(ip_address(address), allow) is permitted
