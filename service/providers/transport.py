"""The aiohttp connection pool for one provider. aiohttp is slow to import, so only the first call imports this."""

import ssl
import time
from collections.abc import Mapping
from functools import cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

_KEEP_ALIVE_SECONDS = 30
# A kept connection that the provider has closed fails within a round trip. A later failure may have been billed.
_STALE_SECONDS = 0.5

_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "User-Agent": "longtalk",
    "x-longtalk-hop": "1",  # Lets a Longtalk that is its own provider notice.
}

ERRORS = (aiohttp.ClientError, TimeoutError)
UNREACHABLE = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_HANG_UPS = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)


class Transport:
    """Built in a thread, since it reads certificates and the system's proxy settings."""

    def __init__(self, base_url: str, connect_seconds: float) -> None:
        address = urlsplit(base_url)
        host, proxies = address.hostname or "", getproxies()
        is_direct = host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host)
        proxy = None if is_direct else proxies.get(address.scheme) or proxies.get("all")
        self._proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
        self._ssl = _system_trust() if address.scheme == "https" else True
        self._connect_seconds = connect_seconds
        self._session: aiohttp.ClientSession | None = None
        self._has_answered = False

    async def open(
        self, url: str, headers: Mapping[str, str], payload: bytes | None, silence: float | None
    ) -> aiohttp.ClientResponse:
        """POST a payload, or GET without one. The caller reads and releases the response."""
        self._session = self._session or aiohttp.ClientSession(
            # 0 is no limit. Longtalk's own limit on open streams bounds the connections.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=self._ssl),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=_HEADERS,
            proxy=self._proxy,
        )
        method = "GET" if payload is None else "POST"
        timeout = _timeout(self._connect_seconds, silence)
        may_be_stale, started = self._has_answered, time.monotonic()
        while True:
            try:
                response = await self._session.request(
                    method, url, data=payload, headers=headers, timeout=timeout, allow_redirects=False
                )
            except _HANG_UPS as error:
                if isinstance(error, UNREACHABLE) or not may_be_stale or time.monotonic() - started > _STALE_SECONDS:
                    raise
                may_be_stale = False
            else:
                self._has_answered = True
                return response

    async def aclose(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()


@cache
def _timeout(connect: float, silence: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect, sock_read=silence)


def _system_trust() -> ssl.SSLContext:
    """The operating system's certificates, or those that SSL_CERT_FILE or SSL_CERT_DIR names."""
    import httpx2

    return httpx2.create_ssl_context()
