import base64
import io
import re

import pytest
from PIL import ExifTags, Image

from sgg_d2.cli import main
from tests.browser import act, find, visit
from tests.browser import browser as browser
from tests.evaluation.test_diagnosis import CHAIN, LABELLED, PREDICTED, SCORED, command
from tests.evaluation.test_scoring import HORSE, MAN, RIDING, record

MARKUP = "<script>document.title=1</script></style><i>\"'&amp;{{ 7 * 7 }}<!--"


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def report(truth, predictions, options="--task sgdet --cutoffs 3"):
        assert main(command(truth, predictions, *options.split(), "--report", "page")) == 0
        return tmp_path / "page" / "index.html"

    return report


@pytest.fixture
def show(browser, report):
    yield lambda *given, window=(1200, 800): visit(browser, report(*given).as_uri(), window)
    assert browser.get_log("browser") == []


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((x) => x.innerText)"
    return [" ".join(text.split()) for text in browser.execute_script(script, selector)]


def test_each_relation_has_its_verdict(browser, show):
    show([LABELLED], [PREDICTED])
    assert texts(browser, ".labelled li") == [
        "man near tree no box for tree (best overlap 30%) missed: box",
        "dog near man dog is called “cat” missed: label",
        "man wearing hat predicted “holding” missed: predicate",
        "hat on man at rank 4 missed: rank",
        "horse near hat predicted the other way round missed: unlisted",
        "man riding horse at rank 1 found",
    ]
    assert texts(browser, ".predicted li") == [
        "man riding horse 0.9 right",
        "man holding hat 0.8 unlabelled",
        "hat near horse 0.6 unlabelled",
    ]
    assert texts(browser, "dt + dd") == ["16.7%", "25.0%", "33.3%"]
    assert texts(browser, "#confusions tbody tr") == [
        "wearing holding 1 0",
        "near near reversed 1 0",
    ]
    assert "K = 3" in texts(browser, "header")[0]
    assert "lower bound" in texts(browser, "#headline")[0]


def test_the_keyboard_sorts_predicates_and_highlights_boxes(browser, show):
    show([LABELLED], [PREDICTED])
    buttons = {button.text: button for button in find(browser, "button")}

    def order_after(heading):
        buttons[heading].send_keys("\n")
        return " ".join(texts(browser, "#predicates tbody th"))

    assert order_after("Predicate") == "holding near on riding wearing"
    assert order_after("Recall") == "riding near on wearing holding"
    assert order_after("Recall") == "near on wearing riding holding"
    act(browser).click(find(browser, ".labelled li")[0]).send_keys("\t").perform()
    assert texts(browser, ".labelled .subject, .labelled .object") == ["man", "dog"]


@pytest.mark.parametrize("window", [(1200, 800), (340, 640)])
def test_names_stay_text_and_the_page_fits_the_window(browser, show, window):
    name = MARKUP.replace("/", "") + "long" * 30 + ".png"
    Image.new("RGB", (400, 400)).save(name)
    objects = [MAN | {"label": MARKUP}, HORSE]
    truth = record((0, MARKUP, 1), (1, "under", 0), objects=objects, file_name=name)
    relations = (0, MARKUP + "!", 1, 0.5), (1, "on", 2, 0.2)
    objects = [MAN | {"label": MARKUP}, HORSE, MAN | {"label": MARKUP + "?"}]
    show([truth], [record(*relations, objects=objects, file_name=name)], window=window)
    assert browser.title == "Where the model is wrong"
    assert (len(find(browser, "script")), find(browser, "i")) == (1, [])
    assert texts(browser, "h3")[0].endswith(name)
    assert (
        texts(browser, "li")[0]
        == f"{MARKUP} {MARKUP} horse predicted “{MARKUP}!” missed: predicate"
    )
    assert texts(browser, "#confusions tbody tr") == [f"{MARKUP} {MARKUP}! 1 0"]
    assert MARKUP in texts(browser, "#predicates tbody th")
    assert find(browser, "html")[0].get_property("scrollWidth") <= window[0]
    photo, box = (find(browser, x)[0].rect for x in (".photo", "[data-position='1']"))
    assert box["y"] == pytest.approx(photo["y"] + photo["height"] / 4, abs=1)
    assert photo["width"] == pytest.approx(photo["height"], abs=1)


def test_the_curve_and_its_table(browser, show):
    show([CHAIN], [SCORED], "--task predcls --target-precision 0.6")
    assert "--min-score 0.5: precision 60.00" in texts(browser, "#threshold strong")[0]
    assert texts(browser, "#threshold tbody tr")[:3] == [
        "50% 0.1 75.0 6",
        "60% 0.5 75.0 5",
        "70% 0.9 25.0 1",
    ]
    # Up to five of six relations are dropped, over a width of 400. A height of 180 is 100%.
    points = find(browser, "polyline.precision")[0].get_dom_attribute("points").split()
    assert points == ["0.0,90.0", "80.0,72.0", "240.0,60.0", "320.0,90.0", "400.0,0.0"]


@pytest.mark.parametrize(("exif", "size"), [(True, (400, 500)), (False, (500, 400))])
def test_the_photograph_is_turned_as_its_record_says(report, exif, size):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (500, 400)).save("a.jpg", exif=tags)
    page = report([CHAIN | {"exif": exif}], [SCORED]).read_text(encoding="utf-8")
    [jpeg] = re.findall(r"base64,([^)]+)\)", page)
    assert Image.open(io.BytesIO(base64.b64decode(jpeg))).size == size


def test_a_missing_or_damaged_photograph_is_a_blank_canvas(report, tmp_path, capsys):
    Image.effect_noise((400, 400), 50).save("b.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:2000])
    truth = [CHAIN, CHAIN | {"file_name": "b.jpg"}]
    predictions = [record(RIDING), record(objects=[], file_name="b.jpg")]
    page = report(truth, predictions).read_text(encoding="utf-8")
    assert page.count("(no photograph)") == 2
    assert "There is no curve" in page
    assert "blank canvas" in capsys.readouterr().err


def test_a_model_without_a_miss(report):
    page = report([CHAIN], [CHAIN], "--task predcls").read_text(encoding="utf-8")
    assert "No image that has a prediction has a miss." in page
    assert "<article" not in page
