import base64
from pathlib import Path

import pytest
from PIL import Image

from sgg_d2 import SceneGraphPredictor
from sgg_d2.structures import Vocabulary
from tests.browser import act, browser, find, visit  # noqa: F401

SCENE = Path(__file__).parents[1] / "compatibility" / "version_1" / "scene.png"
MARKUP = '</b><img src=x onerror="document.title=1">&amp;'
HAND_OVER = """
const [type, name, data] = arguments, files = new DataTransfer();
files.items.add(new File([Uint8Array.from(atob(data), (x) => x.charCodeAt(0))], name));
const event = type === "drop" ? new DragEvent(type, { dataTransfer: files, bubbles: true })
  : new ClipboardEvent(type, { clipboardData: files, bubbles: true });
document.body.dispatchEvent(event);
"""


@pytest.fixture(scope="module")
def marked_up(predictor):
    names = predictor.vocabulary.classes, predictor.vocabulary.predicates
    vocabulary = Vocabulary(*(tuple(name + MARKUP for name in kind) for kind in names))
    return SceneGraphPredictor(predictor.cfg, predictor.model, vocabulary)


@pytest.fixture(scope="module")
def url(serve, marked_up):
    return f"http://127.0.0.1:{serve(marked_up, max_megabytes=0.2)}/"


def wait_for(page, selector):
    from selenium.webdriver.support.wait import WebDriverWait

    return WebDriverWait(page, 30, 0.05).until(lambda _: find(page, selector))[0]


def hand_over(page, way, name, data):
    page.execute_script(HAND_OVER, way, name, base64.b64encode(data).decode())


def test_a_picked_photograph_is_upright_and_names_stay_text(browser, url, marked_up, tmp_path):  # noqa: F811
    tags, path = Image.Exif(), tmp_path / "<b>sideways&amp;.jpg"
    tags[0x0112] = 6
    scene = Image.open(SCENE).convert("RGB")
    upright = scene.crop((0, 0, scene.width, 100))
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=tags, quality=95)
    graph = marked_up(path, top_k=3)
    visit(browser, url + "?top_k=3")
    find(browser, "input")[0].send_keys(str(path))
    photo = wait_for(browser, "figure img").rect

    assert photo["width"] / photo["height"] == pytest.approx(upright.width / 100, abs=0.01)
    assert find(browser, "h2")[0].text == path.name
    assert [x.text for x in find(browser, "li bdi")] == [x.predicate for x in graph.relations] != []
    assert len(find(browser, "img")) == 2
    assert find(browser, ".diagram img")[0].get_property("naturalWidth") > 100
    act(browser).move_to_element(find(browser, "li")[0]).perform()
    [box] = find(browser, ".box.subject")
    assert graph.triplets()[0][0] in box.get_property("textContent")
    x, y, scale = box.rect["x"] - photo["x"], box.rect["y"] - photo["y"], photo["height"] / 100
    corners = [x, y, x + box.rect["width"], y + box.rect["height"]]
    expected = graph.objects[graph.relations[0].subject].box
    assert [corner / scale for corner in corners] == pytest.approx(expected, abs=0.5)
    assert browser.title == "Scene graph of a photograph"
    assert browser.get_log("browser") == []


def test_dropping_pasting_and_errors_on_a_phone(browser, url):  # noqa: F811
    visit(browser, url, window=(360, 700))
    for way, data, reason in [
        ("drop", b"hello", "is not an image"),
        ("paste", bytes(200_001), "larger than the limit of 0.2 MB"),
    ]:
        hand_over(browser, way, MARKUP, data)
        error = wait_for(browser, "#error:not(:empty)")
        assert error.text.startswith(MARKUP)
        assert reason in error.text
        assert not find(browser, "section")
        hand_over(browser, way, MARKUP, SCENE.read_bytes())
        assert (wait_for(browser, "h2").text, error.text) == (MARKUP, "")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
