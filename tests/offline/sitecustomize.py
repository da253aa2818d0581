"""Keeps each Python process that a test starts on loopback. conftest puts it on PYTHONPATH."""

import ipaddress
import socket


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def guarded(connect):
    def connect_to_loopback(self, address):
        if isinstance(address, tuple) and not is_loopback(address[0]):
            raise RuntimeError(f"Tests may connect to loopback only, not to {address[0]}.")
        return connect(self, address)

    return connect_to_loopback


socket.socket.connect = guarded(socket.socket.connect)
socket.socket.connect_ex = guarded(socket.socket.connect_ex)
