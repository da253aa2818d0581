"""Classifies IP addresses, so that untrusted URLs cannot reach a private network."""

from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

AddressFilter = Callable[[str, int], bool]
_EMBEDS_IPV4 = (ip_network("64:ff9b::/96"), ip_network("::ffff:0:0/96"), ip_network("::/96"))


def is_public(host: str, _port: int = 0) -> bool:
    """Whether a numeric address is globally routable. False for forms such as 127.1."""
    try:
        address = ip_address(host)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        if address.is_site_local:
            return False
        if any(address in network for network in _EMBEDS_IPV4):
            address = IPv4Address(address.packed[-4:])
    return address.is_global and not address.is_multicast


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
