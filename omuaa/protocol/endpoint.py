"""Where a broker is, how to trust it, and what it means when it cannot be reached."""

import ipaddress
import socket
import ssl
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from omuaa.config.roles import BrokerSettings
from omuaa.errors import OmuaaError

_PORTS = {"mqtt": 1883, "tcp": 1883, "mqtts": 8883, "ssl": 8883}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Endpoint(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None
    password: str | None

    @classmethod
    def of(cls, settings: BrokerSettings) -> Self:
        try:
            url = urlsplit(settings.url if "://" in settings.url else f"mqtt://{settings.url}")
            host, port = url.hostname, url.port or _PORTS[url.scheme]
            if not host or not host.encode("idna") or url.scheme not in _PORTS:
                raise ValueError
        except (ValueError, KeyError):
            raise OmuaaError(
                "Cannot read the broker's address. Write mqtt://HOST:PORT or mqtts://HOST:PORT."
            ) from None
        if url.username:
            raise OmuaaError(
                "The broker's address is logged and saved, so it may not hold a login. "
                "Set broker.username and broker.password_file."
            )
        secure = _PORTS[url.scheme] == 8883
        if not (secure or settings.allow_plain or is_loopback(host)):
            raise OmuaaError(
                f"Plain MQTT to {host} would let anyone on the network read and forge updates. "
                "Use mqtts://, or set broker.allow_plain = true."
            )
        password = settings.password_file and Path(settings.password_file).read_text().strip()
        return cls(host, port, _tls(settings) if secure else None, password)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def _tls(settings: BrokerSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca)
        if settings.cert:
            context.load_cert_chain(settings.cert, settings.key)
    except OSError as error:
        raise OmuaaError(
            f"Cannot load the certificates: {error}. Check broker.ca, broker.cert and broker.key."
        ) from error
    return context


def explain(error: OSError) -> str:
    """The cause and the fix of a failed connection."""
    if isinstance(error, socket.gaierror):
        return "its name does not resolve. Check the host in broker.url"
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens on that port. Start the broker, or check the port in broker.url"
    if isinstance(error, TimeoutError):
        return "it does not answer. Check the host in broker.url, the network and any firewall"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate fails: {error.verify_message}. Check broker.ca and this clock"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason}. Check broker.cert, and that the port speaks TLS"
    return f"{error.strerror or error}. Check the network"
