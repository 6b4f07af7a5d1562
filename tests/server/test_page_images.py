"""Pictures on the chat page, in headless Chromium."""

import base64
import io

import pytest
from PIL import Image

from server.browser import Page
from tiny.photos import QUESTION, answer, asking, data_url, in_base64, photo

GIVE = """
    const [selector, how, name, digits] = arguments, data = new DataTransfer();
    const bytes = Uint8Array.from(atob(digits), (letter) => letter.charCodeAt(0));
    data.items.add(new File([bytes], name, { type: "image/png" }));
    const init = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    const event = how === "paste" ? new ClipboardEvent(how, init) : new DragEvent(how, init);
    document.querySelector(selector).dispatchEvent(event);"""


@pytest.fixture
def page(browser, seeing):
    page = Page(browser, seeing)
    page.steer()
    return page


def shown(page, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.naturalWidth && e.alt)"
    return page.run(script, f"{selector} > .pictures img")


def paste(page, seed, how="paste", into="#prompt", form="#composer"):
    page.run(GIVE, into, how, f"{seed}.png", in_base64(photo(seed)))
    page.wait_until(lambda: f"{seed}.png" in shown(page, form))


def last_sent(page):
    """The pictures of the last request."""
    contents = (m["content"] for m in page.sent[-1]["messages"] if isinstance(m["content"], list))
    return [part["image_url"]["url"] for parts in contents for part in parts[:-1]]


def urls(*seeds):
    return [data_url(photo(seed)) for seed in seeds]


def test_pictures_stay_through_turns_reloading_regenerating_and_editing(page, tmp_path):
    page.browser.get_log("browser")
    (file := tmp_path / "1.png").write_bytes(photo(1))
    page["#composer [type=file]"].send_keys(str(file))
    page.wait_for("#composer img")
    paste(page, 2, "drop", into="main")
    paste(page, 3)
    page["[aria-label='Remove 3.png']"].click()
    page.ask(QUESTION)
    assert (shown(page, ".user"), shown(page, "#composer")) == (["1.png", "2.png"], [])
    page.reload()
    page.wait_for(".user img")
    page.steer()
    page[".regenerate"].click()
    page.wait_for_answer()
    page.ask("And?")
    assert last_sent(page) == urls(1, 2)
    assert page.sent[-1]["messages"][1]["content"] == answer(asking(photo(1), photo(2))).text

    page[".user:first-child .edit"].click()
    page[".editor [aria-label='Remove 1.png']"].click()
    paste(page, 4, into=".editor textarea", form=".editor")
    page.browser.switch_to.active_element.send_keys("\n")
    page.wait_for_answer()
    assert (last_sent(page), shown(page, "#composer")) == (urls(2, 4), [])
    assert not [line for line in page.browser.get_log("browser") if "Policy" in line["message"]]


def test_a_large_photo_is_scaled_upright_and_kept_until_its_chat_is_deleted(page, tmp_path):
    (exif := Image.Exif())[0x0112] = 6  # turned by a quarter
    Image.new("RGB", (4000, 400), "red").save(file := tmp_path / "big.jpg", exif=exif)
    file.write_bytes(file.read_bytes() + bytes(6_000_000))
    page["#composer [type=file]"].send_keys(str(file))
    page.wait_for("#composer img")
    page.ask("")
    sent = base64.b64decode(last_sent(page)[0].partition(",")[2])
    assert Image.open(io.BytesIO(sent)).size == (308, 3072)
    assert (page.texts("nav a"), page["#notice"].text) == (["big.jpg"], "")
    is_kept = """
        const { loadPictures } = await import("./static/picture-storage.js");
        await loadPictures(window.chat ??= JSON.parse(Object.values(localStorage)[0]));
        return Boolean(chat.messages[0].pictures[0].url);"""
    assert page.run(is_kept)
    page["nav li button"].click()
    page.browser.switch_to.alert.accept()
    page.wait_until(lambda: not page.texts("nav a"))
    assert not page.run(is_kept)


def test_full_storage_keeps_the_text_and_says_what_it_lost(page):
    page.run("IDBObjectStore.prototype.put = function () { this.transaction.abort(); }")
    paste(page, 1)
    page.ask(QUESTION)
    page.wait_for("#notice")
    assert "pictures were not saved" in page["#notice"].text
    page.reload()
    page.wait_for(".user")
    assert page.texts(".user .content") == [QUESTION]
    assert "no longer sees them" in page["#notice"].text


def test_a_model_that_cannot_see_and_a_file_that_is_no_picture(page):
    page.run(GIVE, "main", "drop", "notes.txt", in_base64(b"Hello"))
    page.wait_until(lambda: "notes.txt is not a picture" in page["#notice"].text)
    page.pick("tiny")
    paste(page, 1)
    assert page["#notice"].text.startswith("tiny cannot see pictures; choose")
    page.send(QUESTION)
    page.wait_until(lambda: "no vision tower" in page["#notice"].text)
    assert (shown(page, "#composer"), page.texts(".message")) == (["1.png"], [])
