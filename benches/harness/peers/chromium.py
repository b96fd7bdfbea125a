"""Debian's headless Chromium, driven by its own protocol over a pair of pipes."""

import base64
import itertools
import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from harness.cache import scratch
from harness.process import START_SECONDS, STOP_SECONDS, Failure

PROGRAM = "chromium-headless-shell"
FLAGS = [
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    """One tab."""

    def __init__(self, orders: IO[bytes], answers: IO[bytes]) -> None:
        self._orders, self._answers = orders, answers
        self._ids = itertools.count(1)
        self._unread = b""
        self._session: dict[str, str] = {}
        # What scripts threw, and what the pages' policy blocked.
        self.errors: list[str] = []
        self.requests: list[str] = []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")
        self.resize(1280, 800)

    def call(self, method: str, **params: object) -> Any:
        number = self._send(method, **params)
        while True:
            message = self._receive()
            if message.get("id") != number:
                self._hear(message.get("method"), message.get("params"))
            elif "error" in message:
                raise Failure(f"{method}: {message['error']}")
            else:
                return message["result"]

    def _send(self, method: str, **params: object) -> int:
        number = next(self._ids)
        order = {"id": number, "method": method, "params": params, **self._session}
        self._orders.write(json.dumps(order).encode() + b"\0")
        self._orders.flush()
        return number

    def _receive(self) -> Any:
        while b"\0" not in self._unread:
            piece = os.read(self._answers.fileno(), 1 << 20)
            if not piece:
                raise Failure("Chromium has exited")
            self._unread += piece
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _hear(self, event: str | None, details: Any) -> None:
        if event == "Runtime.exceptionThrown":
            self.errors.append(json.dumps(details["exceptionDetails"]))
        elif event == "Log.entryAdded" and details["entry"]["source"] == "security":
            self.errors.append(details["entry"]["text"])
        elif event == "Network.requestWillBeSent":
            self.requests.append(details["request"]["url"])
        elif event == "Page.javascriptDialogOpening":
            self._send("Page.handleJavaScriptDialog", accept=True)

    def evaluate(self, script: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return answer["result"].get("value")

    def wait_for(self, script: str) -> Any:
        """Evaluates it until it is true."""
        deadline = time.monotonic() + START_SECONDS / 3
        while not (value := self.evaluate(script)):
            if self.errors or time.monotonic() > deadline:
                raise Failure(f"{script} stays false: {self.errors}\n{self.text()}")
            time.sleep(0.01)
        return value

    def wait_for_text(self, words: str) -> None:
        self.wait_for(f"document.body?.innerText.includes({json.dumps(words)})")

    def text(self, selector: str = "body") -> str:
        return str(self.evaluate(f"document.querySelector({json.dumps(selector)}).innerText"))

    def open(self, url: str) -> None:
        """Loads one of ryarn's pages afresh, and waits until it shows its data."""
        self.call("Page.navigate", url="about:blank")
        self.wait_for("location.href === 'about:blank'")
        self.call("Page.navigate", url=url)
        self.wait_for("document.querySelector('main')?.ariaBusy === 'false'")

    def click(self, words: str) -> None:
        """Clicks the first link or button with this text."""
        controls = "[...document.querySelectorAll('a, button')]"
        control = f"{controls}.find(it => !it.hidden && it.innerText === {json.dumps(words)})"
        self.wait_for(f"(it => it && !it.click())({control})")

    def hover(self, x: float, y: float) -> None:
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def drag(self, from_x: float, to_x: float, y: float) -> None:
        for event, x in ("mousePressed", from_x), ("mouseMoved", to_x), ("mouseReleased", to_x):
            self.call("Input.dispatchMouseEvent", type=event, x=x, y=y, button="left", clickCount=1)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def screenshot(self, file: Path) -> None:
        file.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))


@contextmanager
def start() -> Iterator[Browser]:
    if shutil.which(PROGRAM) is None:
        raise Failure(f"{PROGRAM} is missing; install Debian's package of that name")
    # As root, Chromium does not start with its sandbox.
    flags = [*FLAGS, "--no-sandbox"] if os.geteuid() == 0 else FLAGS
    # It takes orders on descriptor 3, and answers on 4.
    script = 'exec "$@" 3<&0 4>&1 </dev/null >&2'
    with (
        scratch() as folder,
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            ["sh", "-c", script, "sh", PROGRAM, f"--user-data-dir={folder / 'profile'}", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as child,
    ):
        assert child.stdin and child.stdout
        try:
            yield Browser(child.stdin, child.stdout)
        finally:
            # It exits when its orders end.
            try:
                child.communicate(timeout=STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
