"""CVAT's XML, for images and for video."""

import pytest

from sgg_d2 import InputError
from sgg_d2.data.formats import read_annotations
from tests.data.box_reading import CASES, lay_out, read

BOX = 'xtl="10" ytl="20" xbr="30" ybr="40"'
CAT = ("cat", 10, 20, 30, 40)


def export(folder, body, *images, meta=""):
    text = f"<annotations><version>1.1</version><meta>{meta}</meta>\n{body}</annotations>"
    return lay_out(folder, {"annotations.xml": text, **dict.fromkeys(images)})


def image(shapes, more='name="a.png"'):
    return f'<image id="0" {more} width="400" height="200">{shapes}</image>'


def test_groups_and_attributes_pass_through_and_a_tag_is_counted():
    result = read(CASES / "cvat_xml", CASES)
    extras = [item.extras for item in result.graphs[0].objects]
    assert extras == [{"group_id": 1, "attributes": {"action": "riding"}}, {"group_id": 1}, None]
    assert result.found == {"IMAGE_TAG": 1, "ENCLOSED_SHAPE": 2}


CUBOID = " ".join(
    f'x{corner}="{x}" y{corner}="{y}"'
    for face, shift in (("1", 0), ("2", 5))
    for name, x, y in (("tl", 10, 20), ("bl", 10, 40), ("tr", 30, 20), ("br", 30, 40))
    for corner, x, y in [(name + face, x + shift, y - shift)]
)


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ('ellipse cx="100" cy="50" rx="30" ry="10"', (70, 40, 130, 60)),
        ('ellipse cx="100" cy="50" rx="30" ry="10" rotation="90"', (90, 20, 110, 80)),
        ('ellipse cx="100" cy="50" rx="10" ry="10" rotation="45"', (90, 40, 110, 60)),
        (
            'box xtl="90" ytl="40" xbr="110" ybr="60" rotation="45"',
            (85.858, 35.858, 114.142, 64.142),
        ),
        ('mask rle="0, 12" left="5" top="6" width="4" height="3"', (5, 6, 9, 9)),
        (f"cuboid {CUBOID}", (10, 15, 35, 40)),
    ],
)
def test_a_shape_gives_the_box_around_it(tmp_path, shape, box):
    result = read(export(tmp_path, image(f'<{shape} label="cat"/>')), tmp_path)
    assert result.graphs[0].objects[0].box == pytest.approx(box, abs=1e-3)
    assert result.found == {"ENCLOSED_SHAPE": 1}


def test_only_labels_that_can_have_a_box_are_classes(tmp_path):
    labels = "".join(
        f"<label><name>{name}</name>{more}</label>"
        for name, more in [
            ("zebra", "<type>rectangle</type>"),
            ("night", "<type>tag</type>"),
            ("pose", "<type>skeleton</type>"),
            ("nose", "<parent>pose</parent>"),
        ]
    )
    shapes = f'<box label="cat" {BOX} colour="red"/><blob/><polyline label="cat" points="1,2;3,4"/>'
    shapes += '<skeleton label="pose"><points label="nose" points="1,2"/></skeleton>'
    export(tmp_path, image(shapes), "images/a.png", meta=f"<job><labels>{labels}</labels></job>")
    result = read(tmp_path, tmp_path)
    assert result.boxes == {"images/a.png": [CAT]}
    assert (result.found, result.keys) == ({"NOT_A_BOX": 2}, {"colour", "blob"})
    assert read_annotations(tmp_path).vocabulary.classes == ("zebra", "cat")


def test_the_subsets_of_a_project_are_splits(tmp_path):
    subsets = ("Validation", "Train", "default")
    body = "".join(image("", f'name="a.png" subset="{subset}"') for subset in subsets)
    export(tmp_path, body, *(f"images/{subset}/a.png" for subset in subsets))
    assert read(tmp_path, tmp_path).splits == {
        "train": ["images/Train/a.png"],
        "val": ["images/Validation/a.png"],
        "default": ["images/default/a.png"],
    }


VIDEO = (
    "<task><mode>interpolation</mode><frame_filter>step=2</frame_filter><source>clip.mp4</source>"
    "<original_size><width>400</width><height>200</height></original_size></task>"
)
TRACKS = (
    f'<track id="7" label="cat"><box frame="2" outside="0" {BOX}/>'
    f'<box frame="4" outside="1" {BOX}/></track><track id="8" label="dog">'
    f'<box frame="0" outside="0" {BOX}/><box frame="2" outside="0" keyframe="0" {BOX}/></track>'
)
DOG = ("dog", *CAT[1:])


def test_tracks_are_put_on_the_exported_frames(tmp_path):
    frames = [f"images/frame_00000{number}.PNG" for number in (0, 2, 4)]
    result = read(export(tmp_path, TRACKS, *frames, meta=VIDEO), tmp_path)
    assert list(result.boxes.items()) == list(zip(frames, ([DOG], [CAT, DOG], []), strict=True))
    assert [item.extras["track_id"] for item in result.graphs[1].objects] == [7, 8]
    assert not result.found


@pytest.mark.parametrize("video", ["clip.mp4", "elsewhere/clip.mp4"])
def test_tracks_are_put_on_the_video(tmp_path, video):
    lay_out(export(tmp_path, TRACKS, meta=VIDEO), {video: ""})
    result = read(tmp_path, tmp_path, image_files=[tmp_path / video] * ("/" in video))
    assert result.boxes == {(video, 0): [DOG], (video, 2): [CAT, DOG]}


def test_a_video_that_was_exported_for_images_has_frames_without_a_suffix(tmp_path):
    body = image(f'<box label="cat" {BOX}/>', 'name="frame_000002"')
    export(tmp_path, body, "images/frame_000002.jpg", meta=VIDEO)
    assert read(tmp_path, tmp_path).boxes == {"images/frame_000002.jpg": [CAT]}


def test_a_track_of_key_frames_only_is_reported(tmp_path):
    track = f'<track id="0" label="cat"><box frame="0" {BOX}/><box frame="9" {BOX}/></track>'
    assert read(export(tmp_path, track), tmp_path).found["GAP_IN_TRACK"] == 1


@pytest.mark.parametrize(
    ("meta", "body", "message"),
    [
        ("", image('<box label="cat" xtl="1"/>'), "line 2: shape 0: <box> has no 'ytl'"),
        ("", image('<polygon label="a" points="1,2;3"/>'), "each point must be a list of 2"),
        ("", image("", f'name="a" subset="{"x" * 300}"'), "300 letters in its 'subset'"),
        ("", "".join(image("", f'subset="{n}"') for n in range(101)), "or more subsets"),
        ("", "<image></box>", "invalid XML at line 2"),
        ("<task><mode>annotation</mode></task>", TRACKS, 'export it as "CVAT for images"'),
        (f"<project><tasks>{VIDEO * 2}</tasks></project>", TRACKS, "export each task by itself"),
    ],
    ids=["corner", "point", "subset", "subsets", "syntax", "no names", "project"],
)
def test_what_cannot_be_read_is_named(tmp_path, meta, body, message):
    with pytest.raises(InputError, match=f"annotations.xml.*{message}"):
        read(export(tmp_path, body, meta=meta), tmp_path)
