"""Drives the chat page in a browser."""

SCREENS = {"phone": (360, 740), "desktop": (1280, 800)}

_STEER = """
    const [options] = arguments, original = (window.originalFetch ??= window.fetch);
    window.sent = [];
    window.fetch = (url, init) => {
      if (!url.endsWith("completions")) return original(url, init);
      window.sent.push(JSON.parse(init.body));
      return original(url, {...init, body: JSON.stringify({...window.sent.at(-1), ...options})});
    };"""


class Page:
    """The page of a server, in a browser that remembers nothing of it."""

    def __init__(self, browser, server, screen="desktop", scheme="light"):
        self.browser, self.wait_until = browser, server.wait_until
        width, height = SCREENS[screen]
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1}
        browser.get("about:blank")
        for command, arguments in {
            "Emulation.setDeviceMetricsOverride": metrics | {"mobile": screen == "phone"},
            "Emulation.setEmulatedMedia": {
                "features": [{"name": "prefers-color-scheme", "value": scheme}]
            },
            "Storage.clearDataForOrigin": {"origin": server.url, "storageTypes": "local_storage"},
            "Browser.grantPermissions": {
                "origin": server.url,
                "permissions": ["clipboardReadWrite"],
            },
        }.items():
            browser.execute_cdp_cmd(command, arguments)
        browser.get(server.url)
        self.wait_for("#model:has(option), #key")

    def __getitem__(self, selector):
        return self.browser.find_elements("css selector", selector)[-1]

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.run(script, selector)

    def wait_for(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].some(e => e.offsetWidth)"
        self.wait_until(lambda: self.run(script, selector))

    def wait_for_answer(self):
        """Wait until no answer is being written, and all are rendered."""
        self.wait_for("body:not(:has(.unrendered:not(:empty))) #send")

    def send(self, text):
        self["#prompt"].send_keys(text + "\n")

    def ask(self, text):
        self.send(text)
        self.wait_for_answer()

    def pick(self, model):
        self[f"#model [value={model}]"].click()

    def reload(self):
        self.browser.refresh()
        self.wait_for("#model:has(option)")
        self.wait_for_answer()

    def steer(self, **options):
        """Add options to the page's requests for answers, and keep their bodies in `sent`."""
        self.run(_STEER, options)

    @property
    def sent(self):
        return self.run("return window.sent")

    @property
    def clipboard(self):
        return self.run("return navigator.clipboard.readText()")
