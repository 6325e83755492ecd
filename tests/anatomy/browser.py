"""Headless Chromium, driven through its DevTools pipe, so that no socket is opened."""

import base64
import fcntl
import json
import os
import select
import subprocess

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
PATIENCE_SECONDS = 120


class Browser:
    def __init__(self, executable, profile):
        commands, self._commands = os.pipe()
        self._replies, replies = os.pipe()
        # Chromium reads from descriptor 3 and writes to 4. A shell puts them there.
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (commands, replies)]
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        self._process = subprocess.Popen(
            ["bash", "-c", f'exec "$@" 3<&{ends[0]} 4>&{ends[1]}', "-", executable, *flags],
            pass_fds=ends,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for end in (commands, replies, *ends):
            os.close(end)
        self._unread, self._session, self.events = b"", {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def close(self):
        self._session = {}
        self.send("Browser.close")
        self._process.wait(PATIENCE_SECONDS)
        os.close(self._commands)
        os.close(self._replies)

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._replies], [], [], PATIENCE_SECONDS)[0], "Chromium hangs"
            chunk = os.read(self._replies, 1 << 20)
            assert chunk, "Chromium has gone"
            self._unread += chunk
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def send(self, method, **params):
        message = {"id": 1, "method": method, "params": params} | self._session
        os.write(self._commands, json.dumps(message).encode() + b"\0")
        while "id" not in (reply := self._receive()):
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path, link="", size=(1600, 900)):
        width, height = size
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        for url in ("about:blank", f"{path.as_uri()}#{link}"):
            self.events.clear()
            self.send("Page.navigate", url=url)
            while not self.seen("Page.loadEventFired"):
                self._receive()

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def errors(self):
        return self.seen("Runtime.exceptionThrown") + self.seen("Log.entryAdded")

    def evaluate(self, expression):
        reply = self.send(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"{_all(selector)}.map((element) => element.textContent)")

    def point(self, selector, text="", at=(8, 8)):
        """Moves the mouse into the first such element that holds the text."""
        element = f"{_all(selector)}.find((e) => e.textContent.includes({json.dumps(text)}))"
        self.evaluate(f"{element}.scrollIntoView({{block: 'nearest', inline: 'start'}})")
        self.settle()
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + at[0], "y": box["y"] + at[1]}
        self.send("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector, text="", at=(8, 8)):
        place = self.point(selector, text, at)
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def settle(self):
        self.evaluate("new Promise(requestAnimationFrame)")

    def screenshot(self):
        self.settle()
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"
