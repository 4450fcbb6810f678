from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.visualization.canvas import display_name, font_file_for
from sgg_d2.visualization.content import Arrow, bundle_arrows, select_nodes

BOX = (0, 0, 1, 1)


def detections(count):
    return SceneGraph([GraphObject(BOX, "cat", number / count) for number in range(count)])


def test_only_repeated_names_are_numbered():
    graph = SceneGraph([GraphObject(BOX, label) for label in ("person", "hat", "person", None)])
    names = [node.name for node in select_nodes(graph, []).values()]
    assert names == ["person 1", "hat", "person 2", "object"]


def test_unrelated_objects_are_shown_only_if_there_are_few():
    relations = [GraphRelation(4, "on", 2)]
    assert list(select_nodes(detections(5), relations)) == [0, 1, 2, 3, 4]
    assert list(select_nodes(detections(80), relations)) == [2, 4]


def test_without_relations_the_best_objects_are_shown():
    assert list(select_nodes(detections(80), [])) == list(range(50, 80))


def test_relations_of_one_pair_share_arrows():
    rows = [(1, "near", 0), (0, "near", 1), (1, "on", 0), (1, "riding", 0, 0.5), (0, "is", 0)]
    assert bundle_arrows([GraphRelation(*row) for row in rows]) == [
        Arrow(0, 1, ("near",), is_mutual=True),
        Arrow(1, 0, ("on", "riding  0.50")),
        Arrow(0, 0, ("is",)),
    ]


def test_directions_with_different_scores_stay_apart():
    arrows = bundle_arrows([GraphRelation(0, "near", 1, 0.9), GraphRelation(1, "near", 0, 0.2)])
    assert arrows == [Arrow(0, 1, ("near  0.90",)), Arrow(1, 0, ("near  0.20",))]


def test_names_become_one_short_printable_line():
    assert display_name('$5 <é> "x"') == '$5 <é> "x"'
    assert display_name("a\n b\ud800") == "a b\ufffd"
    assert display_name("x" * 99) == "x" * 23 + "…"


def test_another_font_stands_in_for_missing_characters():
    assert font_file_for("собака") == font_file_for("dog")
    # Of matplotlib's own fonts, only STIX has the script letters.
    assert font_file_for("\N{MATHEMATICAL SCRIPT CAPITAL A}") != font_file_for("dog")
