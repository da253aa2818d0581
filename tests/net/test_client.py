"""Every connection that these tests could open goes to a loopback server that they start."""

import asyncio
import gzip
import socket
import ssl
import time
from functools import partial

import pytest
import trustme
from aiohttp import web
from aiohttp.abc import AbstractResolver
from aiohttp.test_utils import RawTestServer

from candidate_data.net.addresses import is_public
from candidate_data.net.client import HttpClient
from candidate_data.net.failures import FetchError, retry_with_backoff
from candidate_data.net.transport import HttpConfig, Response


def make_client(**config):
    return HttpClient(HttpConfig(max_bytes=1000, **config))


class LoopbackResolver(AbstractResolver):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        entry = {"hostname": host, "host": "127.0.0.1", "port": port}
        return [entry | {"family": socket.AF_INET, "proto": 0, "flags": 0}] * 2

    async def close(self):
        pass


def make_server(respond):
    async def handle_request(request):
        server.peers.append(request.transport.get_extra_info("peername"))
        return respond(request)

    server = RawTestServer(handle_request)
    server.peers = []
    return server


async def fetch_outcome(client, url):
    try:
        return (await client.fetch_url(str(url))).body
    except FetchError as error:
        return error.reason


@pytest.mark.parametrize(
    "address",
    [
        "10.0.0.1",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.1.1",
        "100.64.0.1",
        "127.0.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "127.1",
        "2130706433",
        "::1",
        "fe80::1",
        "fd00::1",
        "fec0::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


def test_public_addresses():
    assert is_public("93.184.216.34") and is_public("2606:2800:220:1::1")


def test_no_form_of_a_private_address_is_connected_to():
    async def run_scenario():
        async with (
            make_server(lambda _: web.Response()) as server,
            make_client(resolver=LoopbackResolver()) as client,
        ):
            for host in ("photos.example", "127.0.0.1", "127.1", "2130706433"):
                assert await fetch_outcome(client, f"http://{host}:{server.port}/") in (
                    "private_address",
                    "bad_url",
                )
            assert (
                await fetch_outcome(client, f"http://photos.example:{server.port}/")
                == "private_address"
            )
            assert not server.peers

    asyncio.run(run_scenario())


def test_a_redirect_cannot_leave_the_allowed_addresses():
    async def run_scenario():
        async with make_server(lambda _: web.Response()) as inner:
            target = {"Location": f"http://inner.example:{inner.port}/"}
            async with (
                make_server(lambda _: web.Response(status=302, headers=target)) as outer,
                make_client(
                    resolver=LoopbackResolver(),
                    address_filter=lambda _, port: port == outer.port,
                ) as client,
            ):
                assert await fetch_outcome(client, outer.make_url("/")) == "private_address"
                assert (len(outer.peers), len(inner.peers)) == (1, 0)

    asyncio.run(run_scenario())


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"body": b"x" * 1000}, b"x" * 1000),
        ({"body": b"x" * 1001}, "too_large"),
        (
            {"body": gzip.compress(b"x" * 10**5), "headers": {"Content-Encoding": "gzip"}},
            "too_large",
        ),
        ({"status": 410}, "gone"),
        ({"status": 403}, "refused"),
        ({"status": 502}, "server_error"),
        ({"status": 302, "headers": {"Location": "/"}}, "bad_url"),
        ({"status": 302, "headers": {"Location": "file:///a.jpg"}}, "bad_url"),
        ({"status": 302, "headers": {"Location": "/en-us/photo_unavailable.png"}}, "placeholder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_response_has_its_outcome(response, expected):
    async def run_scenario():
        async with (
            make_server(lambda _: web.Response(**response)) as server,
            make_client(address_filter=None) as client,
        ):
            return await fetch_outcome(client, server.make_url("/"))

    assert asyncio.run(run_scenario()) == expected


def test_tls_is_verified_and_its_connections_are_reused(monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")

    async def run_scenario():
        server = make_server(lambda _: web.Response(body=b"ok"))
        await server.start_server(ssl=context)
        async with server:
            async with make_client(address_filter=None) as client:
                assert await fetch_outcome(client, server.make_url("/")) == "connection"
            monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
            async with make_client(address_filter=None) as client:
                assert [await fetch_outcome(client, server.make_url("/")) for _ in range(5)] == [
                    b"ok"
                ] * 5
        assert len(set(server.peers)) == 1

    asyncio.run(run_scenario())


@pytest.mark.parametrize(("retry_after", "expected"), [("1", b"ok"), ("86400", "throttled")])
def test_retry_after_is_obeyed_within_the_throttle_timeout(monkeypatch, retry_after, expected):
    monkeypatch.setattr("candidate_data.net.hosts.INITIAL_BACKOFF_S", 0.01)
    responses = iter(
        [web.Response(status=429, headers={"Retry-After": retry_after}), web.Response(body=b"ok")]
    )

    async def run_scenario():
        async with (
            make_server(lambda _: next(responses)) as server,
            make_client(address_filter=None) as client,
        ):
            started = time.monotonic()
            try:
                response = await retry_with_backoff(
                    partial(client.fetch_url, str(server.make_url("/"))), 1, 0
                )
            except FetchError as error:
                return error.reason
            assert time.monotonic() - started >= 0.99
            return response.body

    assert asyncio.run(run_scenario()) == expected


@pytest.mark.parametrize(
    ("header", "opted_out"),
    [
        ("NoAI", True),
        ("nofollow, noimageindex", True),
        ("max-image-preview: large, noimageai", True),
        ("candidate-data: noindex", True),
        ("googlebot: nofollow, noindex", False),
        ("max-image-preview: none", False),
        ("nofollow", False),
    ],
)
def test_robots_tags(header, opted_out):
    assert Response(b"", [header]).opted_out == opted_out


def test_many_hosts_do_not_exhaust_file_descriptors():
    async def run_scenario():
        async with (
            make_server(lambda _: web.Response(body=b"ok")) as server,
            make_client(address_filter=None, resolver=LoopbackResolver()) as client,
        ):
            for number in [*range(200), 0]:
                assert (
                    await fetch_outcome(client, f"http://h{number}.example:{server.port}/") == b"ok"
                )
            assert server.peers[0] == server.peers[-1]
            await asyncio.sleep(0.05)
            return len(server.runner.server.connections)

    assert asyncio.run(run_scenario()) <= 32
