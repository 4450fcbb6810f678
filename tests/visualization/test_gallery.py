import tracemalloc
from html.parser import HTMLParser
from itertools import permutations

import numpy as np
import pytest

from sgg_d2.errors import InputError
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.visualization import write_gallery
from tests.browser import act, find, visit
from tests.browser import browser as browser


def scene(width=400, height=200, label="man", **fields):
    objects = [
        GraphObject((0.1 * width, 0.2 * height, 0.4 * width, 0.9 * height), label),
        GraphObject((0.6 * width, 0, 2 * width, 0.5 * height), label),
        GraphObject((0, 0, width, height), "street"),
    ]
    relations = [GraphRelation(0, "near", 1, 0.9), GraphRelation(1, label, 2)]
    return np.full((height, width, 3), 128, np.uint8), SceneGraph(objects, relations, **fields)


def crowd():
    objects = [GraphObject((4 * n, 2 * n, 4 * n + 60, 2 * n + 30), "man") for n in range(80)]
    relations = [GraphRelation(s, "near", o, 0.5) for s, o in permutations(range(80), 2)]
    return scene()[0], SceneGraph(objects, relations)


@pytest.fixture
def show(browser, tmp_path):
    def show(items, total=None, window=(1200, 800)):
        write_gallery(tmp_path / "gallery.html", items, total)
        visit(browser, (tmp_path / "gallery.html").as_uri(), window)

    yield show
    assert browser.get_log("browser") == []


def visible_tags(browser):
    return [tag.text for tag in find(browser, ".box b") if tag.is_displayed()]


def test_pointing_at_a_triplet_leaves_only_its_boxes(browser, show):
    show([scene()])
    for triplet, expected in zip(
        find(browser, "li"), [["man 1", "man 2"], ["man 2", "street"]], strict=True
    ):
        act(browser).move_to_element(triplet).perform()
        assert visible_tags(browser) == expected
    act(browser).move_to_element(find(browser, "h1")[0]).perform()
    assert visible_tags(browser) == ["man 1", "man 2", "street"]


def test_the_keyboard_highlights_within_the_right_image(browser, show):
    show([scene(), scene(label="dog")])
    act(browser).send_keys("\t" * 4).perform()
    assert [tag.text for tag in find(browser, ".subject, .object")] == ["dog 2", "street"]


@pytest.mark.parametrize("window", [(1200, 800), (340, 640)])
@pytest.mark.parametrize("size", [(400, 200), (4000, 30), (30, 4000), (1, 1)])
def test_boxes_lie_on_the_photograph_and_all_fits_the_window(browser, show, size, window):
    show([scene(*size, file_name="long" * 40)], window=window)
    photo, box = (
        browser.execute_script("return arguments[0].getBoundingClientRect()", element)
        for element in find(browser, "img, [data-position='0']")
    )
    assert photo["width"] / photo["height"] == pytest.approx(size[0] / size[1], rel=0.02)
    assert box["x"] == pytest.approx(photo["x"] + 0.1 * photo["width"], abs=0.1)
    assert box["bottom"] == pytest.approx(photo["y"] + 0.9 * photo["height"], abs=0.1)
    assert 0 < find(browser, "img")[0].get_property("naturalWidth") <= 800
    assert find(browser, "html")[0].get_property("scrollWidth") <= window[0]
    assert find(browser, "section")[0].rect["height"] <= window[1]


def test_a_crowd_on_a_narrow_window(browser, show):
    show([crowd()], window=(340, 640))
    assert find(browser, "section p")[0].text == "200 of 6320 relations"
    assert find(browser, "section")[0].rect["height"] <= 640
    find(browser, "li")[-1].click()
    assert [tag.text for tag in find(browser, ".subject, .object")] == ["man 3", "man 43"]


def test_names_stay_text(browser, show):
    name = "</li><i>\"'&amp;<!-- 猫"
    show([scene(label=name, file_name=name + "\udcff", frame=0)])
    assert find(browser, "h2")[0].text == f"{name}\ufffd, frame 0"
    assert find(browser, "li")[1].text == f"{name} 2 {name} street"
    assert find(browser, "i") == []


@pytest.mark.parametrize(("total", "words"), [(None, "2 images"), (7, "2 of 7 images")])
def test_the_top_of_the_page_counts_the_images(browser, show, total, words):
    show([scene(), scene()], total)
    [header] = find(browser, "header")
    assert f"Showing {words}." in header.text
    assert header.rect["y"] < find(browser, "section")[0].rect["y"]


class Page(HTMLParser):
    """Reads a gallery without a browser: its elements' attributes, and the words of its body."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8").partition("<body>")[2])
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_no_text_of_a_graph_is_read_as_markup_or_as_a_template(tmp_path):
    text = "<i>\"'&amp;{{ 7 * 7 }}<!--"
    image, graph = scene(label=text, file_name=text, captions=[text])
    graph.relations.append(GraphRelation(2, "on", 0, sentence=text))
    write_gallery(tmp_path / "gallery.html", [(image, graph)], total=3)
    page = Page(tmp_path / "gallery.html")
    assert "i" not in dict(page.elements)
    assert page.text.replace(text, "X") == (
        "X X 1 X 2 street X X 1 near X 2 0.90 X 2 X street X (street, X 1) 3 relations "
        "Scene graphs Showing 1 of 3 images. Point at a triplet, or tab to it, to see its boxes."
    )


def test_boxes_are_placed_in_percent_and_cut_at_the_edge(tmp_path):
    write_gallery(tmp_path / "gallery.html", [scene()])
    boxes = [x for _, x in Page(tmp_path / "gallery.html").elements if "data-position" in x]
    assert [(box["class"], box["style"].partition("inset:")[2]) for box in boxes] == [
        ("box left", "20.00% 60.00% 10.00% 10.00%"),
        ("box right", "0.00% 0.00% 50.00% 60.00%"),
        ("box left", "0.00% 0.00% 0.00% 0.00%"),
    ]


def test_a_bad_image_is_named_and_leaves_no_file(tmp_path):
    image, graph = scene(file_name="grey.png")
    with pytest.raises(InputError, match=r"grey\.png: the image must be uint8"):
        write_gallery(tmp_path / "gallery.html", [scene(), (image[..., 0], graph)])
    assert list(tmp_path.iterdir()) == []


def test_memory_does_not_grow_with_the_images(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(200, 400, 3), dtype=np.uint8)
    path = tmp_path / "gallery.html"
    write_gallery(path, [scene()])  # Loads the encoder.
    tracemalloc.start()
    write_gallery(path, ((noise.copy(), scene()[1]) for _ in range(200)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5
