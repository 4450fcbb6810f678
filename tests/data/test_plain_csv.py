"""Tables of boxes and triplets, as spreadsheets and programs save them."""

from dataclasses import replace
from pathlib import Path

import pytest

from sgg_d2 import InputError
from sgg_d2.data.formats import open_dataset
from sgg_d2.export.writers import write_csv
from sgg_d2.structures import GraphRelation
from tests.data.test_relation_formats import read, riders
from tests.support import write_image

HEADER = "file_name,label,xmin,ymin,xmax,ymax\n"


def table(folder, text):
    (folder / "boxes.csv").write_text(text, encoding="utf-8")
    return folder / "boxes.csv"


def boxes_of(graph):
    return [(item.label, *item.box) for item in graph.objects]


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,1600,100,cup,40,20.5,1200,80",
        "Y2,X2,Y1,X1,Label,Image\n80,1200,20.5,40,cup,a.png",
        "image,label,x0,y0,x1,y1\na.png,cup,40,20.5,1200,80",
        "Image Name,Category,Left (px),Top (px),Right (px),Bottom (px)\na,cup,40,20.5,1200,80",
        "image,label,x,y,width,height\na.png,cup,40,20.5,1160,59.5",
        "image,label,x,y,w,h,width,height\na.png,cup,40,20.5,1160,59.5,1600,100",
        "image,label,x1,y1,x2,y2,width,height\na.png,cup,40,20.5,1200,80,1160,59.5",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncup,40,20.5,1160,59.5,a.png",
        "image,label,x_center,y_center,width,height\na.png,cup,620,50.25,1160,59.5",
        "image,label,cx,cy,w,h\na.png,cup,0.3875,0.5025,0.725,0.595",
        ",xmin,ymin,xmax,ymax,class,name,path\n0,40,20.5,1200,80,41,cup,C:\\x\\a.png",
        "xmin,xmax,ymin,ymax,Frame,Label\n40,1200,20.5,80,a.png,cup",
        "name,object,x1,y1,x2,y2\na.png,cup,40,20.5,1200,80",
        'image,label,xyxy\na.png,cup,"[40, 20.5, 1200, 80]"',
        "sep=;\nMy boxes;;\n;;\nimage;label;x1;y1;x2;y2;;\n\na.png;cup;40;20,5;1.200;80;;\n",
        "sep=:\nimage:label:x1:y1:x2:y2\na.png:cup:40:20.5:1200:80",
        HEADER + 'a.png,cup,40,20.5,"1,200",80\nTotal,,40,20.5,1200,80\nMade on Monday',
        HEADER + 'a.png,cup,"40,00","20,50","1.200,00","80,00"',
        "image\tlabel\tx1\ty1\tx2\ty2\n a.png \tcup\t40\t20,5\t1\u202f200\t8E+01",
        HEADER + "\ufefflabel,File Name,ymin,xmin,ymax,xmax\ncup,a.png,20.5,40,80,1'200",
    ],
)
def test_every_usual_form_gives_the_same_box(tmp_path, text):
    image = write_image(tmp_path / "images" / "a.png", 1600, 100)
    (graph,), _ = read(table(tmp_path, text))
    assert (Path(graph.file_name), graph.width, graph.height) == (image, 1600, 100)
    assert boxes_of(graph) == [("cup", 40, 20.5, 1200, 80)]


def test_a_mark_is_settled_by_the_only_reading_that_gives_boxes(tmp_path):
    for row, box in (
        ('40,2,"1,200",8', (40, 2, 1200, 8)),
        ('"1,250",2,40,8', (1.25, 2, 40, 8)),
        ("1,2,1.250,8", (1, 2, 1.25, 8)),
    ):
        assert read(table(tmp_path, f"{HEADER}a.png,cup,{row}"))[0][0].objects[0].box == box


def test_a_last_zero_beside_whole_numbers_shows_thousands(tmp_path):
    (graph,), _ = read(table(tmp_path, "image;x;y;w;h\n;px;px;px;px\na;0;0;1.200;5\na;0;0;80;5"))
    assert [item.box[2] for item in graph.objects] == [1200, 80]


def test_an_object_is_one_however_its_label_is_spelt(tmp_path):
    header = "image,subject,sx,sy,sw,sh,predicate,object,ox,oy,ow,oh\n"
    rows = "a.png,cup,1,1,5,5,on,mat,0,0,9,9\na.png,Cup,1,1,5,5,near,pot,7,7,2,2"
    (graph,), _ = read(table(tmp_path, header + rows))
    assert [(edge.subject, edge.object) for edge in graph.relations] == [(0, 1), (0, 2)]


def test_rows_are_gathered_by_image_and_split(tmp_path):
    source = table(
        tmp_path,
        "image,class,x1,y1,x2,y2,Split,Confidence,colour\n"
        "a.png,0,1,2,3,4,Train,0.5,red\nb.png,,,,,,train\nc.png,1,1,2,3,4,validation\n"
        "a.png,1,5,6,7,8,train",
    )
    (first, empty), _ = read(f"{source}:train", class_names={0: "cup", 1: "mat"})
    assert [(x.label, x.score) for x in first.objects] == [("cup", 0.5), ("mat", None)]
    assert (empty.objects, Path(empty.file_name).name) == ([], "b.png")
    dataset = open_dataset(source)
    assert [part.split for part in dataset.parts] == ["train", "val"]
    assert next(dataset.scenes(dataset.parts[1])).graph.objects[0].label == "1"
    assert list(dataset.findings.unknown_keys) == [("column", "colour")]


def test_a_trackers_table_gives_frames_of_the_named_video(tmp_path):
    source = table(tmp_path, "frame,id,bb_left,bb_top,bb_width,bb_height\n0,7,1,2,3,4\n3,7,2,2,3,4")
    (video := tmp_path / "a.mp4").touch()
    graphs, _ = read(source, image_files=[video])
    assert [(x.file_name, x.frame) for x in graphs] == [(str(video), 0), (str(video), 3)]
    assert graphs[1].objects[0].to_dict() == {"box": [2, 2, 5, 6], "track_id": 7}


def test_our_own_triplets_are_read_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs = riders(Path("-photos"))
    graphs[0].objects[2] = replace(graphs[0].objects[2], label='=cup, "tall"')
    graphs[1].objects[2] = graphs[1].objects[1]  # Only their indices tell the two apart.
    for graph in graphs:
        graph.relations = [GraphRelation(2, "+on", 1, 1.234, "@home"), GraphRelation(0, "'s", 1, 0)]
    write_csv(graphs, tmp_path / "out")
    assert read(tmp_path / "out" / "triplets.csv")[0] == graphs


def test_open_images_boxes_are_not_claimed(tmp_path):
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
    with pytest.raises(InputError, match="none of the known formats"):
        read(table(tmp_path, header + "a,x,/m/01,1,0,1,0,1,0"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image;x;y;w;h\na.png;1.200;5;5;5", "line 2: the mark in 1.200 may be a decimal or a"),
        ("image,x,y,w,h\na.png,0.5,0.5,0.2,0.2", "call the columns cx and cy, or left and top"),
        ("image,x1,xmin,y1,x2,y2\na.png,1,2,3,4,5", "'x1' and 'xmin' mean the same but differ"),
        ("image,width,height,xmin,ymin,xmax,ymx\na.png,9,9,1,2,3,4", "has no whole box"),
        ('image,bbox\na.png,"[1,2,3,4]"', "--box-format"),
        ("image,subject,predicate,object\na.png,cup,on,mat", "no whole box of the subject"),
        ("label,x1,y1,x2,y2\ncup,1,2,3,4", "no column that names the image"),
        ("a.png,1,2,3,4,cup", "has no header"),
        (HEADER + "a.png,cup,1,5,2,3,4", "line 2: has 7 cells"),
        (HEADER + "a.png,cup,1,2,3", "line 2: ymax must be a number, not ''"),
        (HEADER + "a.png,cup,1,2,3,4\n,mat,1,2,3,4", "line 3: names no image"),
        (HEADER + "1.23E+11,cup,1,2,3,4", "turned into a number"),
        ("image,x1,y1,x2,y2,set\na.png,1,2,3,4,val\nb.png,1,2,3,4,", "line 3: the split must be"),
    ],
)
def test_what_is_unclear_is_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(table(tmp_path, text))
