"""Headless Firefox under geckodriver, and a server on this machine that gives it its pages."""

import base64
import contextlib
import http.client
import http.server
import json
import os
import re
import shutil
import subprocess
import threading

ENTER, SHIFT, ESCAPE = "\ue007", "\ue008", "\ue00c"
_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"

# WebDriver has no access to the console, so this runs before anything else in a page.
_WATCH = b"""<script>
window.problems = [];
addEventListener('error', event => problems.push(event.message ?? 'a load failed'), true);
addEventListener('unhandledrejection', event => problems.push(`${event.reason}`));
addEventListener('securitypolicyviolation', event => problems.push(`blocked ${event.blockedURI}`));
console.error = console.warn = alert = (...parts) => problems.push(parts.join(' '));
</script>"""


class _Pages(http.server.BaseHTTPRequestHandler):
    """Also the browser's proxy, which forwards nothing. So no request leaves the machine."""

    def do_GET(self):
        if self.path.startswith("/"):
            self.server.requests.append(self.path)
        page = self.server.pages.get(self.path)
        if page is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass


class Browser:
    def __init__(self, port, server):
        self._port, self._server, self._session = port, server, ""

    def call(self, path, body=None, method="POST"):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, 120)) as link:
            text = json.dumps(body or {}) if method == "POST" else None
            link.request(method, f"/session{self._session}{path}", text)
            response = link.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def start(self, firefox):
        proxy = f"127.0.0.1:{self._server.server_port}"
        preferences = {
            "network.proxy.failover_direct": False,
            "network.proxy.allow_bypass": False,
            "network.dns.disabled": True,
        }
        options = {"binary": str(firefox), "args": ["-headless"], "prefs": preferences}
        wanted = {
            "moz:firefoxOptions": options,
            "proxy": {"proxyType": "manual", "httpProxy": proxy, "sslProxy": proxy},
        }
        self._session = "/" + self.call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]
        self.call("/window/rect", {"width": 1440, "height": 1000})

    def open(self, page):
        path = f"/{len(self._server.pages)}.html"
        self._server.pages[path] = page.encode().replace(b"<head>", b"<head>" + _WATCH, 1)
        self._server.requests.clear()
        self.call("/url", {"url": f"http://127.0.0.1:{self._server.server_port}{path}"})

    def problems(self):
        """The page's errors, and every request but that for the page itself."""
        loaded = self.run("performance.getEntriesByType('resource').map(entry => entry.name)")
        return self.run("problems") + loaded + self._server.requests[1:]

    def run(self, expression, *arguments):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def each(self, selector, expression="it.textContent"):
        script = f"[...document.querySelectorAll(arguments[0])].map(it => {expression})"
        return self.run(script, selector)

    def find(self, selector):
        return self.call("/element", {"using": "css selector", "value": selector})

    def type(self, selector, keys):
        self.call(f"/element/{self.find(selector)[_ELEMENT]}/value", {"text": keys})

    def drag(self, selector, x, y):
        """With the mouse, from the element's middle."""
        actions = [
            {"type": "pointerMove", "origin": self.find(selector), "x": 0, "y": 0},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerMove", "origin": "pointer", "x": x, "y": y},
            {"type": "pointerUp", "button": 0},
        ]
        self.call("/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]})

    def click(self, selector):
        self.drag(selector, 0, 0)

    def screenshot(self):
        """A PNG file's bytes."""
        return base64.b64decode(self.call("/screenshot", method="GET"))


@contextlib.contextmanager
def open_browser(prefix, scratch):
    """`prefix` holds the `browser` set, whose fonts are the only ones used."""
    # The browser's sandbox lets pages read fonts only from the usual places.
    shutil.copytree(prefix / "fonts", scratch / ".fonts")
    fonts = scratch / "fonts.conf"
    fonts.write_text(
        f"<fontconfig><dir>{scratch}/.fonts</dir><cachedir>{scratch}/cache</cachedir></fontconfig>"
    )
    env = os.environ | {
        "FONTCONFIG_FILE": str(fonts),
        "HOME": str(scratch),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Pages))
        server.pages, server.requests = {}, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)

        command = [prefix / "bin/geckodriver", "--port=0", "--websocket-port=0"]
        driver = subprocess.Popen(
            [*command, f"--profile-root={scratch}"], env=env, stdout=subprocess.PIPE, text=True
        )
        stack.callback(driver.wait)
        stack.callback(driver.terminate)
        greeting = driver.stdout.readline()
        listening = re.search(r"Listening on \S+:(\d+)", greeting)
        assert listening, f"geckodriver did not start: {greeting}"
        # The browser logs to the same pipe, and would block if it filled.
        threading.Thread(target=driver.stdout.read, daemon=True).start()

        browser = Browser(int(listening[1]), server)
        browser.start(prefix / "bin/FirefoxApp/firefox")
        stack.callback(browser.call, "", method="DELETE")
        yield browser
