import subprocess
import sys

# With None for the socket, no connection is made even if the guard is absent: that is a TypeError.
PROBE = """
import socket
for host in ("192.0.2.1", "example.invalid", "127.0.0.1", "::1", "localhost"):
    for connect in (socket.socket.connect, socket.socket.connect_ex):
        try:
            connect(None, (host, 9))
        except Exception as error:
            print(type(error).__name__)
"""


def test_a_process_that_a_test_starts_may_connect_to_loopback_only():
    output = subprocess.check_output([sys.executable, "-c", PROBE], text=True)
    assert output.split() == ["RuntimeError"] * 4 + ["TypeError"] * 6
