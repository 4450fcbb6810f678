"""Writes the tables and figures of a report with their notes, and recognises earlier ones."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from sgg_d2.batch.output_folder import encode_drawing, is_drawing
from sgg_d2.compare import tables
from sgg_d2.compare.estimates import estimates_to_csv, judge_estimates
from sgg_d2.compare.figures import draw_figures
from sgg_d2.compare.overview import explain_overviews, make_overviews, overviews_to_csv
from sgg_d2.compare.runs import (
    ByPredicate,
    Entry,
    Run,
)
from sgg_d2.compare.tables import Layout, Row, task_name
from sgg_d2.errors import abridged
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.utils.ownership import LEDGER, Form, OwnedFolder, begins_like
from sgg_d2.utils.progress import progress

_is_table = begins_like(r"(?s).*\nIn percent, on the \d+ images of ")
_is_latex = begins_like(r"% Needs \\usepackage\{booktabs\}\.\n% In percent, ")
TABLE_FORMS = {
    "predictors.md": _is_table,
    "predictors.tex": _is_latex,
    "predictors.csv": begins_like(r"\W?task\W+model\W+options\W+runs\W+baseline\W+ms_per_image"),
    "table.txt": _is_table,
    "table.md": _is_table,
    "table.tex": _is_latex,
    "table.csv": begins_like(r"\W?task\W+model\W+scoring\W+runs\W+metric\W+value\W+margin"),
    "label_frequencies.csv": begins_like(r"\W?task\W+model\W+checkpoint\W+estimator\W+predicate"),
}
_FIGURE_NAME = re.compile(
    r"((predcls|sgcls|sgdet)_)?(groups|label_frequencies|valid_examples|recall_by_predicate"
    r"|predictors|strengths|pair_\d+|graphs_\d+)\.png"
)


def report_forms(folder: Path) -> dict[str, Form]:
    """Gives the form of each table, and of each file that is named like one of our figures."""
    table = folder / "table.txt"
    # The figures of the first release have no mark, so they go by the table beside them.
    is_released = not (folder / LEDGER).exists() and table.is_file() and _is_table(table)
    names = filter(_FIGURE_NAME.fullmatch, (file.name for file in folder.glob("figures/*.png")))
    return TABLE_FORMS | {
        f"figures/{x}": lambda file: is_released or is_drawing(file) for x in names
    }


def describe_scope(runs: Sequence[Run], test: str, failures: Mapping[str, str]) -> str:
    """Returns the first note under every table: what was measured, and what is left out."""
    num_images = runs[0].recalls["biased"].num_scored
    failed = f" Left out, since training failed: {abridged(failures, 100)}." * bool(failures)
    return f"In percent, on the {num_images} images of {test} that have relations.{failed}"


def _caveats(runs: Sequence[Run]) -> list[str]:
    """Returns the notes on withheld scorings, and on what "fast" means for some predictors."""
    withheld, unscreened = defaultdict(list), []
    for run in runs:
        cfg = run.entry.cfg
        if run.withheld:
            withheld[abridged(run.withheld, 100)].append(run.entry.name)
        predictor = RELATION_PREDICTOR_REGISTRY.get(cfg.MODEL.RELATION_HEAD.PREDICTOR)
        if cfg.TEST.FAST and predictor.passes_messages:
            unscreened.append(run.entry.name)
    notes = [
        f"Left out, since they were fitted on images of the test set: {labels} "
        f"of {abridged(dict.fromkeys(models), 100)}."
        for labels, models in withheld.items()
    ]
    if unscreened:
        notes.append(
            f"In {abridged(dict.fromkeys(unscreened), 100)}, messages pass along all pairs, so "
            "fast leaves no pair out and changes only the precision."
        )
    return notes


def write_overview(
    folder: OwnedFolder,
    runs: Sequence[Run],
    rows: Sequence[Row],
    scorings: Sequence[str],
    layout: Layout,
    scope: str,
    num_resamples: int,
    num_timed_images: int,
) -> str:
    """Writes the table of predictors against scorings, and returns it as plain text."""
    seconds = {(run.entry.task, run.entry.name): run.seconds for run in runs if run.seconds}
    overviews = make_overviews(rows, scorings, layout, seconds)
    all_tables = [table for overview in overviews for table in overview.tables()]
    notes = [scope, *_caveats(runs), *explain_overviews(overviews, num_resamples)]
    if seconds:
        num_images = min(num_timed_images, runs[0].recalls["biased"].num_scored)
        devices = " and ".join(dict.fromkeys(_device_name(run.entry) for run in runs))
        images = f"the median over {num_images} test images, each"
        notes.append(
            f"Times are of each model's first run, on {devices}: "
            f"{images if num_images > 1 else 'for 1 test image,'} run once before, from the "
            "resized image to the ranked triplets. They were taken without the detector cache, "
            "and after all training had ended."
        )
    folder.write("predictors.md", tables.to_markdown(all_tables, notes))
    folder.write("predictors.tex", tables.to_latex(all_tables, notes))
    folder.write("predictors.csv", overviews_to_csv(overviews))
    return tables.to_text(all_tables, notes)


def _device_name(entry: Entry) -> str:
    device, num_threads = torch.device(entry.cfg.MODEL.DEVICE), torch.get_num_threads()
    if device.type == "cpu":
        return f"{num_threads} CPU thread{'s' * (num_threads > 1)}"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)


def write_details(
    folder: OwnedFolder,
    runs: Sequence[Run],
    rows: Sequence[Row],
    layout: Layout,
    scope: str,
    truth: ByPredicate | None,
    num_resamples: int,
) -> str:
    """Writes the tables with a row for each model and scoring, and returns table.txt's text."""
    all_tables = tables.make_tables(rows, layout)
    if truth:
        leads = _leads(runs).values()
        all_tables += [judge_estimates(run, truth) for run in leads if run.label_frequencies]
    intervals = f"± gives 95% intervals, from {num_resamples} resamples of those images."
    notes = [f"{scope} {intervals}", *_caveats(runs), *_choices(runs)]
    text = tables.to_text(all_tables, notes)
    folder.write("table.txt", text)
    folder.write("table.md", tables.to_markdown(all_tables, notes))
    folder.write("table.tex", tables.to_latex(all_tables, notes))
    folder.write("table.csv", tables.to_csv(rows, layout))
    folder.write("label_frequencies.csv", estimates_to_csv(runs))
    return text


def write_figures(
    folder: OwnedFolder,
    runs: Sequence[Run],
    rows: Sequence[Row],
    layout: Layout,
    truth: ByPredicate | None,
) -> None:
    """Draws every figure into figures/."""
    cutoff = 50 if 50 in layout.cutoffs else layout.cutoffs[0]
    for name, image in progress(draw_figures(_leads(runs), rows, cutoff, truth), "Drawing figures"):
        folder.write(f"figures/{name}", encode_drawing(image))


def _leads(runs: Sequence[Run]) -> dict[str, Run]:
    """Returns the first run of each task, which figures and judged estimates show."""
    return {run.entry.task: run for run in reversed(runs)}


def _choices(runs: Sequence[Run]) -> list[str]:
    """Returns a note for each row that runs at a strength which its checkpoints have stored."""
    choices = defaultdict(list)
    for run in runs:
        head = run.entry.cfg.MODEL.RELATION_HEAD
        model = f"{run.entry.name} in {task_name(run.entry.task)}"
        if run.auto:
            choices[f"auto of {model}"].append("{} at {:g}".format(*run.auto))
        if head.STRENGTH is not None and head.SCORING in run.recalls.keys() - {"auto", "biased"}:
            choices[f"{head.SCORING} of {model}"].append(f"stored strength {head.STRENGTH:g}")
    return [f"{row}: {'; '.join(chosen)}." for row, chosen in choices.items()]
