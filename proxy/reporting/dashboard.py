"""The dashboard's page, and the line to the process that reads the log for it."""

import asyncio
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from gistline.adapters.json_body import encode
from gistline.proxy.reporting.logs import STANDARD_STREAM


class Dashboard:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._process: subprocess.Popen[bytes] | None = None
        self._one_at_a_time = ThreadPoolExecutor(1)
        folder = files("gistline.proxy.reporting") / "page"
        page, style, script = ((folder / f"dashboard.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
        self.page = page.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}")
        self.security_policy = (
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; connect-src 'self'; "
            "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
            "require-trusted-types-for 'script'"
        )

    async def data(self, conversation: str) -> bytes:
        if self._log == STANDARD_STREAM or (self._log.exists() and not self._log.is_file()):
            return encode(
                {"problem": "The audit goes to a stream, so there is no log to show. Set audit.path to a file."}
            )
        return await asyncio.wrap_future(self._one_at_a_time.submit(self._ask, conversation))

    def close(self) -> None:
        self._one_at_a_time.shutdown(wait=False, cancel_futures=True)
        self._stop()

    def _ask(self, question: str) -> bytes:
        command = [sys.executable, "-P", "-m", "gistline.proxy.reporting.follower", str(self._log)]
        process = self._process = self._process or subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert process.stdin and process.stdout
        with suppress(OSError, ValueError):
            process.stdin.write(question.encode() + b"\n")
            process.stdin.flush()
            if (answer := process.stdout.readline()).endswith(b"\n"):
                return answer
        self._stop()
        return encode({"problem": "The process that reads the log has stopped, and will be started again."})

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
