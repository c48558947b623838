import json
import os
import pty
import subprocess


class Cli:
    """Runs the CLI against one address."""

    def __init__(self, package, address, cwd):
        self._program = package.cli
        self._options = {
            "cwd": cwd,
            "env": {**os.environ, "GPUKEEPER_SERVER": address, "TERM": "xterm"},
        }
        self._options["env"].pop("NO_COLOR", None)

    def run(self, line, *words, **options):
        command = [self._program, *line.split(), *words]
        return subprocess.run(command, capture_output=True, timeout=60, **self._options, **options)

    def start(self, line, *words, **options):
        return subprocess.Popen([self._program, *line.split(), *words], **self._options, **options)

    def __call__(self, line, *words, **options):
        done = self.run(line, *words, **options)
        assert (done.returncode, done.stderr) == (0, b""), (done.returncode, done.stderr.decode())
        return done.stdout.decode()

    def json(self, line):
        return json.loads(self(line, "--json"))

    def fails(self, line, code):
        """What it says, with the exit code expected."""
        done = self.run(line)
        assert done.returncode == code, done.stderr
        return done.stderr.decode()

    def on_terminal(self, line, **variables):
        ours, theirs = pty.openpty()
        options = {**self._options, "env": self._options["env"] | variables}
        shown = b""
        with subprocess.Popen(
            [self._program, *line.split()], stdout=theirs, stderr=theirs, **options
        ):
            os.close(theirs)
            try:
                while chunk := os.read(ours, 65536):
                    shown += chunk
            except OSError:
                pass  # How a terminal says that its last writer has gone.
        os.close(ours)
        return shown.decode()
