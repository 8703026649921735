"""One way to use a page in Chromium and in Firefox, with real keys, clicks and wheels.

Playwright drives only a Firefox of its own build, so Debian's is spoken to in WebDriver BiDi.
"""

import json
import os
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest

PATIENCE = 30
_LOADS = count()
# One renderer then serves every page, which saves about a third of a load.
_FRUGAL = ["--disable-gpu", "--in-process-gpu", "--disable-site-isolation-trials"]
_FRUGAL += ["--disable-features=BackForwardCache,PaintHolding,RenderDocument,SpareRendererForSitePerProcess"]
_KEYS = {"Enter": "\ue007", "Escape": "\ue00c", "End": "\ue010", "Home": "\ue011"}
_KEYS |= {"ArrowLeft": "\ue012", "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015"}
_KEYS |= {"PageUp": "\ue00e", "PageDown": "\ue00f"}
_FIND = "[...document.querySelectorAll(selector)].filter((each) => each.textContent.includes(text))"
# What is at each corner of an element tells whether it is scrolled away, clipped or covered.
_IN_VIEW = """(element) => {
  const { left, right, top, bottom, width } = element.getBoundingClientRect();
  const corners = [left + 3, right - 3].flatMap((x) => [[x, top + 3], [x, bottom - 3]]);
  return width > 0 && corners.every(([x, y]) => element.contains(document.elementFromPoint(x, y)));
}"""


class Page(ABC):
    def __init__(self):
        self.errors, self.requests = [], []

    @abstractmethod
    def visit(self, url): ...

    @abstractmethod
    def resize(self, width, height): ...

    @abstractmethod
    def evaluate(self, expression): ...

    @abstractmethod
    def _key(self, key): ...

    @abstractmethod
    def _click(self, x, y): ...

    @abstractmethod
    def _wheel(self, x, y, pixels): ...

    def open(self, url):
        """Loads it afresh, as a link from elsewhere does."""
        page, mark, place = url.partition("#")
        self.visit(f"{page}?{next(_LOADS)}{mark}{place}")
        self.wait("#status[hidden]")

    def each(self, selector, function, text=""):
        found = f"((selector, text) => {_FIND})({json.dumps(selector)}, {json.dumps(text)})"
        return self.evaluate(f"{found}.map({function})")

    def texts(self, selector):
        return self.each(selector, "(each) => each.textContent")

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def entry(self, name):
        """What the drawn state holds under that name."""
        return dict(self.each(".state dt", "(each) => [each.textContent, each.nextSibling.textContent]"))[name]

    def scrolled(self, selector):
        """For each pane, the pixels that are out of sight above and below."""
        return self.each(selector, "(pane) => [pane.scrollTop, pane.scrollHeight - pane.scrollTop - pane.clientHeight]")

    def count(self, selector):
        return len(self.texts(selector))

    def boxes(self, selector):
        return self.each(selector, "(each) => each.getBoundingClientRect().toJSON()")

    def in_view(self, selector, text=""):
        seen = self.each(selector, _IN_VIEW, text)
        return bool(seen) and all(seen)

    def column(self, name):
        return self.texts(f"#rows td:nth-child({self.texts('#columns th').index(name) + 1})")

    @property
    def place(self):
        return self.evaluate("location.hash")

    def until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"{what} never came; errors: {self.errors}"
            time.sleep(0.02)

    def wait(self, selector, text=""):
        self.until(lambda: self.each(selector, "() => true", text), f"{selector} with {text!r}")

    def press(self, *keys):
        for key in keys:
            self._key(key)

    def go(self, key):
        """Presses a key that leads to another episode or to the list, and waits for it."""
        self.evaluate("void (window.shown = document.querySelector('section:not([hidden]) .chosen'))")
        self.press(key)
        self.until(
            lambda: self.evaluate("!shown.isConnected || shown.closest('[hidden]') !== null"), f"what {key} leads to"
        )

    def filter(self, text):
        """Pastes it, since a key at a time is slow."""
        paste = f"(box.focus(), box.select(), document.execCommand('insertText', false, {json.dumps(text)}))"
        assert self.each("#filter", f"(box) => {paste}") == [True]

    def _middle(self, selector, text=""):
        find = "(each) => (each.scrollIntoView({block: 'nearest'}), each.getBoundingClientRect().toJSON())"
        box = self.each(selector, find, text)[0]
        return round(box["x"] + min(box["width"], 100) / 2), round(box["y"] + box["height"] / 2)

    def click(self, selector, text=""):
        self._click(*self._middle(selector, text))

    def wheel(self, selector, pixels):
        self._wheel(*self._middle(selector), pixels)


class Chromium(Page):
    def __init__(self, page):
        super().__init__()
        self.tab = page
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("console", lambda message: self.errors.append(message.text))
        page.on("request", lambda request: self.requests.append(request.url))

    def visit(self, url):
        self.tab.goto(url)

    def resize(self, width, height):
        self.tab.set_viewport_size({"width": width, "height": height})

    def evaluate(self, expression):
        return self.tab.evaluate(expression)

    def _key(self, key):
        self.tab.keyboard.press(key)

    def _click(self, x, y):
        self.tab.mouse.click(x, y)

    def _wheel(self, x, y, pixels):
        self.tab.mouse.move(x, y)
        self.tab.mouse.wheel(0, pixels)


class Firefox(Page):
    def __init__(self, socket):
        super().__init__()
        self._socket, self._ids = socket, count()
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.send("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"], contexts=[self.context])

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": (asked := next(self._ids)), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(PATIENCE))).get("id") != asked:
            if message["method"] == "log.entryAdded":
                self.errors.append(message["params"]["text"])
            else:
                self.requests.append(message["params"]["request"]["url"])
        assert message["type"] == "success", message
        return message["result"]

    def visit(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def resize(self, width, height):
        self.send("browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height})

    def evaluate(self, expression):
        as_json, target = f"JSON.stringify(({expression}) ?? null)", {"context": self.context}
        answer = self.send("script.evaluate", expression=as_json, target=target, awaitPromise=False)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def _act(self, device, *actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])

    def _key(self, key):
        self._act("key", *({"type": kind, "value": _KEYS.get(key, key)} for kind in ("keyDown", "keyUp")))

    def _click(self, x, y):
        press = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._act("pointer", {"type": "pointerMove", "x": x, "y": y}, *press)

    def _wheel(self, x, y, pixels):
        self._act("wheel", {"type": "scroll", "x": x, "y": y, "deltaX": 0, "deltaY": pixels})


def _program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"no {names[0]} on PATH")


@contextmanager
def chromium(folder):
    from playwright.sync_api import sync_playwright

    program = _program("chromium", "google-chrome")
    with sync_playwright() as playwright:
        yield Chromium(playwright.chromium.launch(executable_path=program, args=_FRUGAL).new_page())


@contextmanager
def firefox(folder):
    from websockets.sync.client import connect

    command = [_program("firefox-esr", "firefox"), "--headless", "--profile", folder, "--remote-debugging-port", "0"]
    (folder / "user.js").write_text('user_pref("network.dns.disabled", true); user_pref("network.proxy.type", 0);')
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, env=os.environ | {"HOME": str(folder)}, **quiet))
        stack.callback(process.kill)
        announced, deadline = folder / "WebDriverBiDiServer.json", time.monotonic() + PATIENCE
        while not (announced.exists() and announced.read_text().endswith("}")):
            assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
            time.sleep(0.05)
        url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(announced.read_text()))
        yield Firefox(stack.enter_context(connect(url, max_size=None, proxy=None)))
