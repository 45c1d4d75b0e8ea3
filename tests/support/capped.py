"""A child process under a cap on memory and processor time, and a server that sends any bytes at all."""

import multiprocessing
import resource
import socketserver
import threading
from contextlib import suppress

import psutil

from xchain.core.errors import XchainError

MEMORY, CPU_SECONDS = 2**29, 20


def refusal(work):
    """The message with which it ends. MEMORY is on top of what this process has, the input included."""

    def child():
        most = psutil.Process().memory_info().vms + MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        try:
            work()
            said.put("it was accepted")
        except XchainError as error:
            said.put(str(error))

    context = multiprocessing.get_context("fork")
    said, process = context.SimpleQueue(), context.Process(target=child)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0, "it crashed, hung, or met a cap"
    return said.get()


class RawServer(socketserver.ThreadingTCPServer):
    """Answers each request with the pieces that `reply()` yields."""

    daemon_threads = True

    def __init__(self, reply):
        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with suppress(OSError):
                    self.request.recv(2**16)
                    for piece in reply():
                        self.request.sendall(piece)
                    while self.request.recv(2**16):  # closing with unread bytes would reset the connection
                        pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
