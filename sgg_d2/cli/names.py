"""List a model's classes and predicates, or show how the built-in model reads yours."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", nargs="*", metavar="LABEL", help="show what each of these is taken for")
    add("--weights", metavar="W", help="a path, a URL or hf://OWNER/REPO (the built-in model)")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.api import SceneGraphPredictor
    from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
    from sgg_d2.modeling.predictors import OpenPrior

    weights = BUILT_IN_WEIGHTS if args.weights is None else args.weights
    predictor = SceneGraphPredictor.from_checkpoint(
        weights, ["MODEL.DEVICE", "cpu"], scoring="biased"
    )
    relater, names = predictor.model.roi_heads.relation.predictor, predictor.vocabulary
    knowledge = relater.knowledge if isinstance(relater, OpenPrior) else None
    for label in args.labels:
        anchors = knowledge.anchors_of(label) if knowledge else {}
        mix = ", ".join(f"{name} {share:.0%}" for name, share in anchors.items())
        is_unknown = bool(predictor.given.labels.unknown([label]))
        print(f"{label}: {'unknown' if is_unknown else mix or 'one of its classes'}")
    if args.labels:
        return
    print(f"Classes\n  {', '.join(names.classes)}\n\nPredicates\n  {', '.join(names.predicates)}")
    if knowledge:
        print("\nAll that --predicates supports, in any form of the verb. A line means one thing.")
        for concept in knowledge.lexicon.concepts:
            for wordings in filter(None, (concept.says, concept.reversed)):
                print(f"  {', '.join(wordings)}")
