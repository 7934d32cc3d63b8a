"""Addresses as an administrator types them, for `pymaster rejoin` and SPARE_CENTRAL_HOSTS."""

import pytest

from pybatchd.common.pool.home import Address


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("central2.example.org", "central2.example.org", 9618),
        ("192.0.2.7:20000", "192.0.2.7", 20000),
        ("2001:db8::7", "2001:db8::7", 9618),
        ("[2001:db8::7]", "2001:db8::7", 9618),
        ("<[2001:db8::7]:20000>", "2001:db8::7", 20000),
    ],
)
def test_an_address_of_either_ip_version_may_leave_out_its_port(text, host, port):
    address = Address.parse_typed(text, 9618)
    assert address == (host, port) == Address.parse(str(address))


@pytest.mark.parametrize("text", ["", "host:", "host:70000", "two words", "http://host/"])
def test_text_that_is_no_address_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        Address.parse_typed(text, 9618)
