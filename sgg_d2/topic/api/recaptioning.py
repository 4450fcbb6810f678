"""Captions an image from the best relations of its graph."""

from sgg_d2.api.predictor import ImageLike, _as_rgb
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.api.loaded import LoadedModel
from sgg_d2.topic.graphs import relations_in_words
from sgg_d2.topic.structures import pad_sentences


class RelationsCaptioner(LoadedModel):
    head = "TopRelationsCaptioner"

    def __call__(self, image: ImageLike, graph: SceneGraph) -> str:
        """Reads the graph's boxes, and as many of its first relations as in training."""
        given = self.check_given([item.box for item in graph.objects], None)
        sentences = relations_in_words(graph.shortened(self.cfg.TOPIC.TOP_K))
        words = list(map(self.model.head.words.encode, sentences))
        top_relations = pad_sentences(words, self.cfg.TOPIC.MAX_WORDS)
        output = self.output_for(_as_rgb(image, graph.exif), given, top_relations=top_relations)
        return output["description"].caption
