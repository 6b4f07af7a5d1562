"""The chat page in headless Chromium."""

import pytest

from server.browser import SCREENS, Page
from server.scripted import GREETING, THOUGHT
from skainet_cli.server.sizes import MAX_TEXT_BYTES
from tiny import fixed_reply

ESCAPE, UP = "\ue00c", "\ue013"  # as WebDriver spells them
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>' + "W" * 80
CODE = f"if a < b:\n    print('{'wide ' * 40}')"
REPLY = f"""# Title

{MARKUP}

![picture](http://127.0.0.1:9/a.png) [script](javascript:alert(1)) **strong**

```python
{CODE}
```

| {"left " * 3} | {"W" * 90} |
|---|--:|
| 1 | 2 |
"""


@pytest.fixture(scope="module")
def writer(serving, tmp_path_factory):
    """Wants a key, has room for one request, and always gives `REPLY`."""
    folder = fixed_reply.write_model("qwen2", REPLY, tmp_path_factory.mktemp("page") / "writer")
    with serving(folder, "--temperature", 0, "--api-key", "sesame", "--max-requests", 1) as server:
        yield server


def test_a_conversation_with_live_figures(browser, smol):
    page = Page(browser, smol)
    assert page.texts("#model option") == ["SmolLM2-135M-Instruct-Q8_0.gguf"]  # not the encoder
    page.steer(max_tokens=12)
    page.ask("What is the capital of France?")
    answer = page[".assistant .content"].text
    assert "Paris" in answer
    page.ask("And of Italy?")
    assert [turn["content"] for turn in page.sent[1]["messages"][1:]] == [answer, "And of Italy?"]
    assert page["#backend"].text == "native"
    for figure in ("#first-token", "#speed", "#memory"):
        assert float(page[figure].text.split()[0]) > 0


def test_the_markdown_path_checks_the_host_origin_key_and_size(writer):
    key = {"authorization": "Bearer sesame"}
    for status, headers, text in [
        (403, key | {"host": "rebound.example"}, ""),
        (403, key | {"origin": "https://site.example"}, ""),
        (401, {}, ""),
        (413, key, " " * MAX_TEXT_BYTES),
        (200, key, ""),
    ]:
        writer.wait_until(lambda: "active 0" in writer.http.get("/metrics", headers=key).text)
        response = writer.http.post("/markdown", json={"text": text}, headers=headers)
        assert (response.status_code, "MiB" in response.text) == (status, status == 413)


def test_the_page_asks_for_the_key(browser, writer):
    page = Page(browser, writer, "phone")
    page.run("sessionStorage.clear()")
    browser.refresh()
    page.wait_for("#key")
    browser.switch_to.active_element.send_keys("wrong\n")
    page.wait_for("#notice")
    assert page["#notice"].text == "That is not this server's key."
    page["#key"].clear()
    page["#key"].send_keys("sesame\n")
    page.wait_for("#prompt")
    page.reload()
    assert page.texts("#model option") == ["writer"]


@pytest.mark.parametrize(("screen", "scheme"), [("phone", "dark"), ("desktop", "light")])
def test_markdown_is_rendered_harmlessly_and_fits(browser, writer, screen, scheme):
    page = Page(browser, writer, screen, scheme)
    if page["#key"].is_displayed():
        page["#key"].send_keys("sesame\n")
        page.wait_for("#prompt")
    browser.get_log("browser")
    page.ask(MARKUP)
    assert page.texts(".user .content") == page.texts(".content p")[:1] == [MARKUP]
    assert page.texts("main :is(h1, a, strong, img, b)") == ["Title", "picture", "strong"]
    assert page["td"].value_of_css_property("text-align") == "right"
    assert browser.title == "SKaiNET"
    assert not [line for line in browser.get_log("browser") if "Policy" in line["message"]]
    loaded = page.run("return performance.getEntriesByType('resource').map(r => r.name)")
    assert all(url.startswith(writer.url) for url in loaded)

    page[".assistant .actions .copy"].click()
    assert page.clipboard.strip() == REPLY.strip()
    if screen == "phone":  # as when it is another machine, and the address is not secure
        page.run("navigator.clipboard.writeText = undefined")
    page[".code .copy"].click()
    assert page.clipboard == CODE

    is_dark = page["body"].value_of_css_property("background-color") != "rgba(255, 255, 255, 1)"
    assert is_dark == (scheme == "dark")
    assert page.run("return scroller.scrollWidth - scroller.clientWidth") == 0
    width, height = SCREENS[screen]
    for selector in ("#model", "#open-settings", "#prompt", "#send", "#memory"):
        box = page[selector].rect
        assert 0 <= box["x"] <= width - box["width"]
        assert 0 <= box["y"] <= height - box["height"]


def test_the_policy_would_stop_markup_that_got_through(browser, fleet):
    page = Page(browser, fleet)
    script = """
        window.blocked = [];
        addEventListener("securitypolicyviolation", (e) => blocked.push(e.effectiveDirective));
        transcript.innerHTML = `<img src="${arguments[0]}" onerror="document.title = 1">`;"""
    page.run(script, fleet.url.replace("127.0.0.1", "localhost") + "/static/icon.svg")
    page.wait_until(lambda: len(page.run("return blocked")) == 2)
    assert sorted(page.run("return blocked")) == ["img-src", "script-src-attr"]


@pytest.mark.parametrize("unit", ["A **line**.\n\n", "    code\n"])
def test_a_growing_reply_is_sent_a_few_times_at_most(browser, fleet, unit):
    script = """
        const text = arguments[0], { fetch } = window;
        let sent = 0;
        const { MarkdownView } = await import("./static/markdown.js");
        let rendering = Promise.resolve();
        window.setTimeout = (action) => (rendering = action());
        window.fetch = (url, init) => ((sent += init.body?.length ?? 0), fetch(url, init));
        const [growing, whole] = [0, 1].map(() => document.createElement("div"));
        transcript.append(growing, whole);
        const view = new MarkdownView(growing);
        for (let i = 0; i < text.length; i += 199) {
          view.append(text.slice(i, i + 199));
          await rendering;
        }
        await view.finish();
        const sentWhileGrowing = sent, other = new MarkdownView(whole);
        other.append(text);
        await other.finish();
        return [sentWhileGrowing, growing.innerHTML, whole.innerHTML];"""
    text = unit * (10_000 // len(unit))
    n_sent, grown, whole = Page(browser, fleet).run(script, text)
    assert grown == whole
    assert n_sent < (1.5 if unit.endswith("\n\n") else 14) * len(text)  # all each time would be 28


def test_the_model_and_settings_reach_the_request_and_are_kept(browser, fleet):
    page = Page(browser, fleet, "phone")
    page.pick("thinker")
    page["#open-settings"].click()
    for name, value in {"system": "Be brief.", "temperature": "0", "top_p": "0.5"}.items():
        page[f"[name={name}]"].send_keys(value)
    page["[name=reasoning] [value=true]"].click()
    page["[name=seed]"].send_keys("7" + ESCAPE)
    page.reload()
    page.steer()
    page.ask("Hi")
    (sent,) = page.sent
    assert sent["messages"][0] == {"role": "system", "content": "Be brief."}
    assert {name: sent[name] for name in sent.keys() - {"messages", "stream_options"}} == {
        "model": "thinker",
        "temperature": 0,
        "top_p": 0.5,
        "seed": 7,
        "reasoning": True,
        "stream": True,
    }
    assert page[".assistant .content"].text == GREETING
    assert page[".reasoning"].text == "Reasoning"
    page["summary"].send_keys("\n")
    assert page[".reasoning div"].text == THOUGHT


def test_regenerate_and_edit_replace_what_follows_unless_they_fail(browser, fleet):
    page = Page(browser, fleet)
    page.steer()
    page.ask("One")
    page.ask("Two")
    page.pick("repeater")
    page[".regenerate"].click()
    page.wait_for_answer()
    assert page.sent[2]["messages"] == page.sent[1]["messages"]
    assert page.texts(".content") == ["One", GREETING, "Two", "[1, 1]"]

    page.steer(top_p=7)
    page["#prompt"].send_keys(UP)
    browser.switch_to.active_element.send_keys("!\n")
    page.wait_for("#notice")
    page.wait_for_answer()
    assert page.texts(".content") == ["One", GREETING, "Two", "[1, 1]"]
    assert browser.switch_to.active_element.get_property("value") == "Two!"

    page.steer()
    page[".user:first-child .edit"].click()
    browser.switch_to.active_element.send_keys(" more\n")
    page.wait_for_answer()
    assert page.texts(".content") == ["One more", "[1, 1]"]


def test_conversations_are_kept_with_their_model_until_deleted(browser, fleet):
    page = Page(browser, fleet, "phone")
    page.ask("First")
    page["#menu"].click()
    page["#new"].click()
    page.pick("repeater")
    page.ask(MARKUP[:20])
    page.reload()
    assert page.texts(".content") == [MARKUP[:20], "[1, 1]"]
    assert page.texts("nav a") == [MARKUP[:20], "First"]
    page["#menu"].click()
    page["nav a"].click()
    page.wait_until(lambda: page.texts(".content") == ["First", GREETING])
    assert page["#model"].get_property("value") == "plain"
    page["#menu"].click()
    page["nav li button"].click()
    browser.switch_to.alert.accept()
    page.wait_until(lambda: not page.texts(".message"))
    page.reload()
    assert page.texts("nav a") == [MARKUP[:20]]


def test_another_tab_follows_the_conversation(browser, fleet):
    page = Page(browser, fleet)
    page.ask("One")
    first_tab, address = browser.current_window_handle, browser.current_url
    browser.switch_to.new_window()
    browser.get(address)
    page.ask("Two")
    browser.close()
    browser.switch_to.window(first_tab)
    page.wait_until(lambda: page.texts(".user .content") == ["One", "Two"])


def test_full_storage_is_reported(browser, fleet):
    page = Page(browser, fleet)
    page.run("""
        for (let size = 1 << 22; size; size >>= 1) {
          try { localStorage.setItem(size, "x".repeat(size)); } catch {}
        }""")
    page.ask("Hi")
    assert "not saved" in page["#notice"].text
    assert page.texts(".content") == ["Hi", GREETING]


@pytest.mark.parametrize("how", ["button", "key", "reload"])
def test_stopping_keeps_what_was_written_and_ends_the_request(browser, smol, how):
    page = Page(browser, smol, "phone")
    page.steer(ignore_eos=True)
    page.send("Tell a story.")
    page.wait_for(".assistant .content:not(:empty)")
    if how == "button":
        page["#stop"].click()
    elif how == "key":
        page["#prompt"].send_keys(ESCAPE)
    else:
        page.reload()
    page.wait_for_answer()
    smol.wait_for_active(0)
    assert page[".assistant .content"].text
    assert page[".assistant .hint"].text.startswith("Stopped")
    assert not page["#notice"].text


def test_a_refusal_is_shown_and_the_message_handed_back(browser, fleet):
    page = Page(browser, fleet)
    page.steer(top_p=7)
    page.send("Hello")
    page.wait_for("#notice")
    assert "top_p" in page["#notice"].text
    assert page["#prompt"].get_property("value") == "Hello"
    assert not page.texts(".message")
