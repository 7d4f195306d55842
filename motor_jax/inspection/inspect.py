"""A summary of a MEDS folder, or one subject's timeline."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config, Overrides, stored_config
from motor_jax.corpus.catalogue import load_vocabulary, tokenizer_for
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.inspection.biases import biases
from motor_jax.inspection.survey import Survey
from motor_jax.inspection.timeline import frame_of, record_of, timeline_of
from motor_jax.io.outputs import PathLike, optional_file, read_manifest, remedy_for
from motor_jax.io.pages.html import write_page
from motor_jax.messages import log, reading
from motor_jax.parallel.journal import temporary
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS

_COMMONEST_PRINTED = 10
_COMMONEST_ON_PAGE = 30


@public
def inspect(
    data: PathLike,
    *,
    run: PathLike | None = None,
    subject: int | str | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Logs a summary of the records, with warnings of what would bias a model.

    Parameters
    ----------
    data
        A MEDS folder.
    run
        Adds how much of the data this run's vocabulary covers.
    subject
        Shows this subject's timeline in place of the summary.
    out
        The page to write.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Returns
    -------
    dict
        `subjects`, `events` and `warnings`, and with a run `known_events`. With a subject, its `timeline`.

    Examples
    --------
    >>> motor_jax.inspect("DATA")["warnings"]
    """
    default = None
    vocabulary = None
    if run is not None:
        manifest = read_manifest(Path(run), "run")
        with reading(Path(run), remedy_for("run")):
            default = stored_config(manifest["config"], Path(run))
            vocabulary = load_vocabulary(Path(run))
    settings = load_config(config, overrides, default)
    with optional_file(out, overwrite, [data, run, config]) as page, temporary(scheduler) as work:
        dataset = Dataset(data, settings.records, None if vocabulary is None else vocabulary.learnt, work)
        if subject is not None:
            return _show_subject(dataset, str(subject), vocabulary, settings, page)
        return _show_all(dataset, vocabulary, settings, page)


def _show_all(
    dataset: Dataset, vocabulary: Vocabulary | None, config: Config, page: Path | None
) -> dict[str, Any]:
    survey = Survey.of(dataset, None if vocabulary is None else tokenizer_for(vocabulary, dataset))
    blocks = _blocks(dataset, survey)
    warnings = biases(dataset, survey)
    commonest = survey.commonest(_COMMONEST_ON_PAGE, config.corpus.min_subjects)
    listed = {
        f"{row['code']}  {row['description'] or ''}".strip()[:100]: row["subjects"]
        for row in commonest.head(_COMMONEST_PRINTED).to_dicts()
    }
    for title, block in (blocks | {"Subjects with the commonest codes": listed}).items():
        lines = [f"{v if isinstance(v, str) else f'{v:,}':>14}  {name}" for name, v in block.items() if v]
        if lines:
            log.info("\n".join([title, *lines]))
    for warning in warnings:
        log.warning(warning)
    if page is not None:
        from motor_jax.inspection.plots import survey_plot  # Matplotlib takes a second

        write_page(
            page,
            "inspection/summary.html.jinja",
            name=dataset.path.resolve().name,
            blocks=blocks,
            warnings=warnings,
            plot=survey_plot(survey),
            commonest=commonest.to_dicts(),
            min_subjects=config.corpus.min_subjects,
        )
    totals = {
        "subjects": len(survey.subjects),
        "events": int(dataset.event_counts.sum()),
        "warnings": warnings,
    }
    if vocabulary is not None:
        totals["known_events"] = int(survey.codes["tokens"].sum())
    return totals


def _blocks(dataset: Dataset, survey: Survey) -> dict[str, dict[str, Any]]:
    def spread(values: np.ndarray) -> str:
        if not len(values):
            return ""
        return "{:,.0f} ({:,.0f} to {:,.0f})".format(*np.quantile(values, [0.5, 0.05, 0.95]))

    def share(codes: pl.Expr, events: pl.Expr | str = "events") -> str:
        counted = survey.codes.filter(codes).select(events).sum().item()
        return f"{counted / max(survey.events_of(pl.lit(True)), 1):.1%}"

    years = survey.months["month"].dt.year()
    blocks: dict[str, dict[str, Any]] = {
        "Subjects": {
            "in all": len(survey.subjects),
            **{f"in {split}": int(np.sum(dataset.split == number)) for number, split in enumerate(SPLITS)},
            "with a birth": survey.subjects["birth"].count(),
            "with a death": survey.subjects["death"].count(),
        },
        "Events": {
            "in all": int(dataset.event_counts.sum()),
            "years": f"{years[0]} to {years[-1]}" if len(years) else "",
            **survey.changes,
        },
        "Records: median (5th to 95th percentile)": {
            "events": spread(survey.subjects["events"].to_numpy()),
            "days from the first event to the last": spread(survey.record_days),
            "days of follow-up after the last": spread(survey.follow_up_days),
        },
        "Subjects whose follow-up ends": dict(survey.follow_up),
        "Ontology": {
            "codes in use": len(survey.codes),
            "codes with a parent": int(survey.codes["has_parent"].sum()),
            "of events have a code with a parent": share(pl.col("has_parent")),
        },
    }
    if "known" in survey.codes:
        tokens = pl.col("tokens")
        blocks["The run's vocabulary"] = {
            "of events have their own code in it": share(pl.col("exact"), tokens),
            "have only an ancestor in it": share(~pl.col("exact"), tokens),
            "have neither, and are dropped": share(~pl.col("known")),
        }
        if survey.codes.select((pl.col("known") & (tokens < pl.col("events"))).any()).item():
            blocks["The run's vocabulary"][
                "have a value, or lack one, unlike its entries, and are dropped"
            ] = share(pl.col("known"), pl.col("events") - tokens)
    return blocks


def _show_subject(
    dataset: Dataset, subject: str, vocabulary: Vocabulary | None, config: Config, page: Path | None
) -> dict[str, Any]:
    shard = record_of(dataset, subject)
    timeline = timeline_of(dataset, shard, vocabulary, config.corpus.drop_repeats)
    frame = frame_of(shard)
    rows = [
        {
            "time": "static" if event["time"] is None else f"{event['time']:%Y-%m-%d %H:%M}",
            "value": event["text_value"]
            or ("" if event["numeric_value"] is None else f"{event['numeric_value']:g}"),
            "age": "" if event["age"] is None else f"{event['age']:.1f}",
            "code": event["code"],
            "description": event["description"] or "",
            "token": event.get("token", ""),
        }
        for event in timeline
    ]
    if page is None:
        lines = [f"{time}  ({name})" for name, time in frame.items()]
        for row in rows:
            event = f"{row['time']:16}  {row['code']} {row['value']}".rstrip()
            lines.append(f"{event}  ->  {row['token']}" if row["token"] else event)
        log.info("\n".join(lines))
    else:
        template = "inspection/timeline.html.jinja"
        write_page(page, template, subject=subject, frame=frame, rows=rows, has_tokens=vocabulary is not None)
        log.warning("The page holds one subject's record. Keep it as you keep the data.")
    return {"timeline": timeline}
