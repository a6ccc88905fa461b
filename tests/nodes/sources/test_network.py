import json
import sys
from pathlib import Path

import pytest

from nodes.sources.network import check_hosts, confine_lsl
from tests.helpers import in_namespaces

TWO_HOSTS = Path(__file__).with_name("two_hosts.py")


@pytest.mark.parametrize(
    "host",
    [
        "",
        "a b",
        "a,b",
        "a}",
        "a\n",
        "a # desk",
        "pc:16571",
        "::1",
        "224.0.0.1",
        "255.255.255.255",
        "0.0.0.0",
        "1.2.3",
    ],
)
def test_a_host_that_could_open_discovery_is_refused(host):
    with pytest.raises(ValueError, match="not one machine's name"):
        confine_lsl([host])


def test_hosts_are_a_list_of_names_and_addresses():
    check_hosts(["tracker-pc.example.org", "READING_3", "192.0.2.7"])
    with pytest.raises(ValueError, match="must be a list"):
        check_hosts("tracker")


def test_another_host_reads_a_plain_outlet_but_not_a_private_one():
    seen = json.loads(in_namespaces("-n", sys.executable, TWO_HOSTS))
    assert "connected while it was opening" in seen.pop("raced")
    assert seen == {"found": ["plain"], "plain": True, "private": False, "local": [7]}
