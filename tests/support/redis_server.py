"""A real Redis on loopback."""

import socket
import subprocess

from tests.support.servers import free_port, wait_for


class RedisServer:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        options = {"bind": "127.0.0.1", "port": self.port, "dir": self.folder, "save": "3600 1"}
        arguments = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self.process = subprocess.Popen(["redis-server", *arguments], stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def stop(self):
        """It saves its data first."""
        self.process.terminate()
        self.process.wait()

    def _answers(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0
