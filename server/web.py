"""Serves an app on uvicorn, beside the thread that runs the rounds."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from omuaa.config.roles import ServerSettings
from omuaa.errors import OmuaaError


def listen(settings: ServerSettings) -> socket.socket:
    """Binds first of all, so that a port in use is reported before anything is written."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise OmuaaError(
            f"Cannot serve HTTP on {settings.host} port {settings.port}: "
            f"{str(error.strerror).partition(' (')[0]}. Choose another with --port."
        ) from error


@contextmanager
def serving(app: FastAPI, listener: socket.socket) -> Iterator[str]:
    """Yields the address."""
    config = uvicorn.Config(app, log_level="error", ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="omuaa-http", daemon=True)
    host, port = listener.getsockname()[:2]
    thread.start()
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        server.should_exit = True
        thread.join(3)
