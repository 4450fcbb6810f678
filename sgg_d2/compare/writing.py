"""Writes the tables and figures of a report with their notes, and recognises earlier ones."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.batch.output_folder import encode_drawing, is_drawing
from sgg_d2.compare import tables, typesetting
from sgg_d2.compare.by_predicate import difference_figures, predicates_to_csv
from sgg_d2.compare.estimates import estimates_to_csv, judge_estimates
from sgg_d2.compare.figures import make_figures
from sgg_d2.compare.names import ByPredicate
from sgg_d2.compare.overview import explain_overviews, make_overviews, overviews_to_csv
from sgg_d2.compare.table_pdf import tables_to_pdf
from sgg_d2.compare.tables import Layout, Row, Table, task_name
from sgg_d2.errors import abridged
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.utils.ownership import LEDGER, Form, OwnedFolder, begins_like
from sgg_d2.utils.progress import progress
from sgg_d2.visualization.charts import is_our_pdf, to_image, to_pdf

if TYPE_CHECKING:
    from sgg_d2.compare.runs import Run

_WARNINGS, _WARNINGS_HEADING = "score_warnings.txt", "Warnings about the files of predictions"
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
    "by_predicate.csv": begins_like(r"\W?task\W+model\W+scoring\W+baseline\W+metric\W+predicate"),
    _WARNINGS: begins_like(_WARNINGS_HEADING),
}
PDF_FORMS = {"table.pdf": is_our_pdf, "predictors.pdf": is_our_pdf}
_FIGURE_NAME = re.compile(
    r"((predcls|sgcls|sgdet|vrd)_)?(groups|label_frequencies|valid_examples|recall_by_predicate"
    r"|difference_by_predicate(_\d+)?|predictors|strengths|pair_\d+|graphs_\d+)\.(png|pdf)"
)


def report_forms(folder: Path) -> dict[str, Form]:
    """Gives the form of each table, and of each file that is named like one of our figures."""
    table = folder / "table.txt"
    # The figures of the first release have no mark, so they go by the table beside them.
    is_released = not (folder / LEDGER).exists() and table.is_file() and _is_table(table)
    figures = {
        f"figures/{file.name}": (
            is_our_pdf if file.suffix == ".pdf" else lambda png: is_released or is_drawing(png)
        )
        for file in folder.glob("figures/*")
        if _FIGURE_NAME.fullmatch(file.name)
    }
    return {**TABLE_FORMS, **PDF_FORMS, **figures}


def describe_scope(runs: Sequence[Run], test: str, failures: Mapping[str, str]) -> str:
    """Returns the first note under every table: what was measured, and what is left out."""
    failed = f" Left out, since training failed: {abridged(failures, 100)}." * bool(failures)
    return describe_images(runs[0].recalls["biased"].num_scored, test) + failed


def describe_images(num_images: int, test: str) -> str:
    """Returns the sentence that says on which images the figures were measured."""
    return f"In percent, on the {num_images} images of {test} that have relations."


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


def write_warnings(folder: OwnedFolder, warnings: Sequence[str]) -> list[str]:
    """Keeps the warnings about files of predictions, and returns any note that points to them."""
    if not warnings:
        folder.remove([_WARNINGS])
        return []
    folder.write(_WARNINGS, "\n".join([f"{_WARNINGS_HEADING}:", *warnings, ""]))
    return [f"{_WARNINGS_HEADING} are in {_WARNINGS}."]


def write_overview(
    folder: OwnedFolder,
    runs: Sequence[Run],
    rows: Sequence[Row],
    scorings: Sequence[str],
    layout: Layout,
    scope: str,
    num_resamples: int,
    num_timed_images: int,
    file_notes: Sequence[str] = (),
    with_pdf: bool = False,
) -> str:
    """Writes the table of predictors against scorings, and returns it as plain text."""
    seconds = {(run.entry.task, run.entry.name): run.seconds for run in runs if run.seconds}
    overviews = make_overviews(rows, scorings, layout, seconds)
    all_tables = [table for overview in overviews for table in overview.tables()]
    notes = [scope, *_caveats(runs), *explain_overviews(overviews, num_resamples)]
    if seconds:
        from sgg_d2.compare.timing import device_name  # It loads torch, which files do without.

        num_images = min(num_timed_images, runs[0].recalls["biased"].num_scored)
        devices = " and ".join(dict.fromkeys(device_name(run.entry.cfg) for run in runs))
        images = f"the median over {num_images} test images, each"
        notes.append(
            f"Times are of each model's first run, on {devices}: "
            f"{images if num_images > 1 else 'for 1 test image,'} run once before, from the "
            "resized image to the ranked triplets. They were taken without the detector cache, "
            "and after all training had ended."
        )
    folder.write("predictors.csv", overviews_to_csv(overviews))
    return _write_tables(folder, "predictors", all_tables, [*notes, *file_notes], with_pdf)


def _write_tables(
    folder: OwnedFolder, stem: str, shown: Sequence[Table], notes: Sequence[str], with_pdf: bool
) -> str:
    """Writes tables as Markdown, LaTeX and perhaps PDF, and returns them as plain text."""
    folder.write(f"{stem}.md", typesetting.to_markdown(shown, notes))
    folder.write(f"{stem}.tex", typesetting.to_latex(shown, notes))
    if with_pdf:
        folder.write(f"{stem}.pdf", tables_to_pdf(shown, notes))
    else:
        folder.remove([f"{stem}.pdf"])  # An earlier report's would contradict the other formats.
    return typesetting.to_text(shown, notes)


def write_details(
    folder: OwnedFolder,
    runs: Sequence[Run],
    rows: Sequence[Row],
    layout: Layout,
    scope: str,
    truth: ByPredicate | None,
    num_resamples: int,
    file_notes: Sequence[str] = (),
    with_pdf: bool = False,
) -> str:
    """Writes the tables with a row for each model and scoring, and returns table.txt's text."""
    all_tables = tables.make_tables(rows, layout)
    if truth:
        leads = _leads(runs).values()
        all_tables += [judge_estimates(run, truth) for run in leads if run.label_frequencies]
    intervals = (
        f"Intervals are 1.96 standard errors, from {num_resamples} resamples of those images."
    )
    notes = [f"{scope} {intervals}", *_caveats(runs), *_choices(runs), *file_notes]
    text = _write_tables(folder, "table", all_tables, notes, with_pdf)
    folder.write("table.txt", text)
    folder.write("by_predicate.csv", predicates_to_csv(rows, layout))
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
    """Draws every figure into figures/, as PNG and as PDF."""
    figures = make_figures(_leads(runs), rows, layout.plotted_cutoff, truth)
    for name, figure in progress(
        chain(figures, difference_figures(rows, layout)), "Drawing figures"
    ):
        folder.write(f"figures/{name}.png", encode_drawing(to_image(figure)))
        figure.set_layout_engine("none")  # The PDF keeps that layout, which saves half its time.
        folder.write(f"figures/{name}.pdf", to_pdf([figure]))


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
