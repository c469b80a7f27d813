from ipaddress import ip_address

import pytest

from reconciler.web.address import address_in, new_identity


@pytest.mark.parametrize(
    ("ip", "url"), [("10.0.3.7", "http://10.0.3.7:9080"), ("fd00::7", "http://[fd00::7]:9080")]
)
def test_an_identity_gives_the_replicas_address(ip, url):
    assert str(address_in(new_identity(ip_address(ip), 9080)).url) == url


@pytest.mark.parametrize(
    "identity", ["", "host_1a2b", "host_1a@example.com:80", "host_1a@1.2.3:80", "h_1@1.2.3.4:70000"]
)
def test_other_holders_of_the_lease_have_no_address(identity):
    assert address_in(identity) is None
