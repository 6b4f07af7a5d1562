"""The chat page in headless Chromium."""

import pytest

import needs

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>' + "W" * 80
SCREENS = {"phone": (360, 740), "desktop": (1280, 800)}


class Page:
    def __init__(self, browser, server, screen):
        self.browser, self._server = browser, server
        width, height = SCREENS[screen]
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1}
        browser.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", metrics | {"mobile": screen == "phone"}
        )
        browser.get(server.url)

    def __getitem__(self, selector):
        return self.all(selector)[-1]

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def wait_for(self, selector):
        self._server.wait_until(lambda: any(found.is_displayed() for found in self.all(selector)))

    def send(self, text):
        self["#prompt"].send_keys(text)
        self["#send"].click()

    def steer(self, **options):
        """Adds options to the page's requests, and keeps their bodies in `window.sent`."""
        script = """
            const [options] = arguments, original = window.fetch;
            window.sent = [];
            window.fetch = (url, init) => {
              if (!init.body) return original(url, init);
              window.sent.push(JSON.parse(init.body));
              const body = JSON.stringify({...window.sent.at(-1), ...options});
              return original(url, {...init, body});
            };"""
        self.browser.execute_script(script, options)


@pytest.fixture(scope="module")
def browser():
    webdriver = needs.module("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = needs.program("chromium")
    for flag in (
        "--headless",
        "--no-sandbox",  # which root cannot have
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(
        options, webdriver.ChromeService(needs.program("chromedriver"))
    ) as chrome:
        yield chrome


@pytest.mark.parametrize("screen", SCREENS)
def test_a_conversation_with_live_figures(browser, smol, screen):
    page = Page(browser, smol, screen)
    page.steer(max_tokens=12)
    page.send("What is the capital of France?")
    page.wait_for("#send")
    answer = page[".assistant"].text
    assert "Paris" in answer
    page["#prompt"].send_keys("And of Italy?\n")
    page.wait_for("#send")
    history = browser.execute_script("return window.sent[1].messages")
    assert [message["content"] for message in history[1:]] == [answer, "And of Italy?"]
    assert page["#backend"].text == "native"
    for figure in ("#first-token", "#speed", "#memory"):
        assert float(page[figure].text.split()[0]) > 0
    loaded = browser.execute_script(
        "return performance.getEntriesByType('resource').map(r => r.name)"
    )
    assert all(url.startswith(smol.url) for url in loaded)


@pytest.mark.parametrize("screen", SCREENS)
def test_markup_stays_text_and_everything_fits(browser, smol, screen):
    page = Page(browser, smol, screen)
    page.steer(regex=MARKUP)
    page.send(MARKUP)
    page.wait_for("#send")
    assert page[".user"].text == page[".assistant"].text == MARKUP
    assert not page.all("main img, main b")
    assert browser.title == "SKaiNET"
    width, height = SCREENS[screen]
    for selector in (".user", ".assistant", "#prompt", "#send", "#memory", "#clear"):
        box = page[selector].rect
        assert 0 <= box["x"] <= width - box["width"]
        assert 0 <= box["y"] <= height - box["height"]


def test_stop_keeps_what_was_written_and_ends_the_request(browser, smol):
    page = Page(browser, smol, "phone")
    page.steer(ignore_eos=True)
    page.send("Tell a story.")
    page.wait_for(".content:not(:empty)")
    page["#stop"].click()
    page.wait_for("#send")
    smol.wait_for_active(0)
    assert page[".assistant"].text
    assert not page["#notice"].text
    page["#clear"].click()
    assert not page.all(".message")


def test_a_refusal_is_shown_and_the_message_handed_back(browser, smol):
    page = Page(browser, smol, "desktop")
    page.steer(top_p=7)
    page.send("Hello")
    page.wait_for("#notice")
    assert "top_p" in page["#notice"].text
    assert page["#prompt"].get_property("value") == "Hello"


def test_the_page_asks_for_the_key(browser, serving, tiny_folder):
    with serving(tiny_folder, "--api-key", "sesame", "-n", 8, "--ignore-eos") as server:
        page = Page(browser, server, "phone")
        page.wait_for("#key")
        page["#key"].send_keys("sesame\n")
        page.wait_for("#prompt")
        page.send("Hello")
        page.wait_for(".content:not(:empty)")
        assert page["#model"].text == "tiny"
