"""A proxy on loopback that notes HTTP requests, delays them, and makes some go wrong."""

import os
import re
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

_START = re.compile(rb"(GET|HEAD|PUT|POST|DELETE|PATCH) (\S+) HTTP/1\.1\r\n")


@dataclass
class Request:
    method: str
    target: str
    data: bytes  # as it will be sent on

    def header(self, name):
        head = self.data.partition(b"\r\n\r\n")[0].decode()
        return (found := re.search(f"(?im)^{name}: *(.*?)\r?$", head)) and found[1]

    @property
    def span(self):
        found = re.fullmatch(r"bytes=(\d+)-(\d+)", self.header("range") or "")
        return range(int(found[1]), int(found[2]) + 1) if found else range(0)


@dataclass
class Status:
    """A fault: answer with this status, and send nothing on."""

    line: str


@dataclass
class Cut:
    """A fault: send the request on, and close the connection after so many bytes of the answer."""

    after: int


class Proxy:
    def __init__(self, upstream, delay=0, port=0):
        self.upstream, self.delay = upstream, delay
        self.requests, self.fault = [], lambda request: None
        self._listener = socket.create_server(("127.0.0.1", port), backlog=256)
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def once(self, fault, when=lambda request: True):
        """Strike the first request that passes a test. Return a list that then holds it."""
        struck = []

        def strike(request):
            if not struck and when(request):
                struck.append(request)
                return fault(request) if callable(fault) else fault

        self.fault = strike
        return struck

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        cuts = []
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.upstream)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_relay, args=[server, client, cuts], daemon=True).start()
            while data := client.recv(1 << 20):
                if start := _START.match(data):
                    request = Request(start[1].decode(), unquote(start[2].decode()), data)
                    self.requests.append(request)
                    time.sleep(self.delay)
                    fault, data = self.fault(request), request.data
                    if isinstance(fault, Status):
                        head = f"HTTP/1.1 {fault.line}\r\nContent-Length: 0\r\nConnection: close"
                        client.sendall(f"{head}\r\n\r\n".encode())
                        break
                    cuts += [fault.after] if isinstance(fault, Cut) else []
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)


def _relay(server, client, cuts):
    """Pass answers back through a pipe, which copies nothing."""
    import fcntl

    out, into = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, 1 << 20)
    with suppress(OSError):
        while size := os.splice(server.fileno(), into, 1 << 20):
            if cuts:
                size = min(size, cuts[0])
                cuts[0] -= size
            while size:
                size -= os.splice(out, client.fileno(), size)
            if cuts == [0]:
                break
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
    os.close(out)
    os.close(into)
