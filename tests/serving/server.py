"""The real `serve` command on loopback, in a process of its own."""

import http.client
import json
import re
import signal
from pathlib import Path

from click.testing import CliRunner
from forks import start_command

from sail_strategies.cli import main

REQUEST_HEAD = (
    b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)
"""Takes the path and the length of the body."""


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, path, body=None, headers=()):
        """Return the status and the body of the response, which is parsed if it is JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            content = json.dumps(body) if isinstance(body, dict) else body
            headers = {"Content-Type": "application/json", **dict(headers)}
            connection.request("GET" if body is None else "POST", path, content, headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(text) if is_json else text

    def get(self, path):
        status, response = self.send(path)
        assert status == 200, response
        return response

    def post(self, path, headers=(), **body):
        status, response = self.send(path, body, headers)
        assert status == 200, response
        return response


class Server(Client):
    def __init__(self, directory, *options):
        super().__init__(port=0)
        self.directory = Path(directory)
        self.options = list(map(str, options))
        self.start()

    def start(self):
        """Start the process, and wait until it listens. Raise its output if it exits instead."""
        self._fork = start_command(["serve", str(self.directory), "--port", str(self.port), *self.options])
        self.process = self._fork.process
        output = ""
        for line in self._fork.stderr:
            output += line
            match = re.search(r"at http://127.0.0.1:(\d+)", line)
            if match:
                self.port = int(match[1])
                return
        self.stop()
        raise RuntimeError(output)

    def stop(self, signal_number=signal.SIGKILL):
        self._fork.send_signal(signal_number)
        self._fork.wait()
        self._fork.close()

    def restart(self, signal_number=signal.SIGKILL):
        self.stop(signal_number)
        self.start()


def run_command(*arguments):
    """Run a command in this process, and return its standard output."""
    result = CliRunner().invoke(main, ["--debug", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
