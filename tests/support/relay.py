import socket
import threading
from contextlib import suppress


class Relay:
    """A TCP link that can be cut."""

    def __init__(self, port):
        self._target, self._open, self.up = port, [], True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    if not self.up:
                        raise ConnectionError
                    far = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    near.close()
                    continue
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        _shut(sink)

    def cut(self):
        self.up = False
        while self._open:
            _shut(self._open.pop())

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.cut()
        _shut(self._listener)
        self._listener.close()


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
