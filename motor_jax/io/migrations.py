"""Brings the manifest of an older folder or labels file up to date as it is read. The files on disk stay as they are.

All other code knows only the current format. To change one, append a step to its kind's list. A step spells out
what the older version meant and imports nothing of ours, so that no later change can reach it.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

Kind = Literal["corpus", "run", "model", "bert", "classifier", "labels"]
Manifest = dict[str, Any]

_NETWORK_1 = {
    "slowest_radians_per_day": 1e-8,
    "age_knots_years": [0, 0.1, 1, 5, 12, 20, 30, 40, 50, 60, 70, 80, 90, 110],
    "interval_knots_days": [0, 1 / 1_440, 1 / 24, 0.25, 1, 7, 30, 91, 365, 1_095, 3_650],
    "piece_drift": 0.2,
    "own_bin_weight": 0.3,
    "latest_scale": 1.5,
    "latest_damping": 10,
    "whole_history": False,
    "record_knots_days": [],
    "count_windows_days": [],
    "readout": 0,
}
# What version 1 did, in what later became settings.
_UNSET_1: dict[str, dict[str, Any]] = {
    "corpus": {"share_among_kinds": False, "thin_dense_days": False, "first_occurrences": False},
    "train": {"average_weights": False},
    "probe": {"prior": "plain"},
    "counts": {"features": "plain"},
    "cox": {"log_counts": [True, False], "standardise": [True]},
    "trees": {"random_splits": [False]},
}
_PAPER_1: dict[str, dict[str, Any]] = {
    "fit": {"competing": False, "seed": 0},
    "probe": {"penalties": 16, "quantiles": 8},
    "finetune": {
        "learning_rates": [1e-3, 1e-4, 1e-5],
        "dropouts": [0, 0.1],
        "epochs": 10,
        "patience": 4,
        "packs_per_step": None,
    },
    "counts": {"min_subjects": [100, 1_000], "quantiles": [8, 16, 32]},
    "cox": {"penalties": 50, "l1_ratios": [1, 0.5, 0.05]},
    "rsf": {"trees": 500, "node_sizes": [5, 15, 50, 100]},
    "networks": {
        "first_widths": [32, 128, 256, 512],
        "second_width": 32,
        "learning_rates": [1e-3, 1e-4, 1e-5],
        "dropouts": [0, 0.1],
        "batch_size": 256,
        "epochs": 200,
        "patience": 10,
        "ranking_weights": [4],
        "components": [3, 4, 6],
        "distributions": ["weibull", "log_normal"],
    },
    "trees": {"leaves": [4, 8, 16, 32], "learning_rate": 0.02, "rounds": 3_000},
}
_SMALL_1: dict[str, dict[str, Any]] = {
    "fit": {"competing": True},
    "finetune": {"learning_rates": [3e-4, 3e-3], "dropouts": [0.1], "epochs": 6},
    "counts": {"min_subjects": [10]},
    "cox": {"penalties": 25, "l1_ratios": [0.5, 0.05]},
    "rsf": {"trees": 100, "node_sizes": [15, 50]},
    "networks": {
        "first_widths": [32, 128],
        "learning_rates": [2e-3],
        "dropouts": [0.1, 0.5],
        "ranking_weights": [0, 0.1],
        "components": [3],
    },
}
_TINY_1: dict[str, dict[str, Any]] = {
    "probe": {"penalties": 6, "quantiles": 4},
    "finetune": {"learning_rates": [3e-3], "dropouts": [0], "epochs": 1},
    "counts": {"min_subjects": [5], "quantiles": [8]},
    "cox": {"penalties": 8, "l1_ratios": [0.5]},
    "rsf": {"trees": 10, "node_sizes": [30]},
    "networks": {
        "first_widths": [16],
        "second_width": 8,
        "learning_rates": [1e-2],
        "dropouts": [0],
        "epochs": 10,
        "ranking_weights": [0, 0.1],
        "components": [2],
        "distributions": ["weibull"],
    },
    "trees": {"leaves": [4], "learning_rate": 0.1, "rounds": 50},
}
# The methods' settings in each preset, as layers over the paper's.
_PRESETS_1: dict[str, list[dict[str, dict[str, Any]]]] = {
    "small": [_SMALL_1],
    "base": [_SMALL_1, {"finetune": {"learning_rates": [3e-5, 3e-4]}}],
    "icu": [_SMALL_1, {"finetune": {"learning_rates": [2e-4, 5e-4], "epochs": 1, "packs_per_step": 4}}],
    "paper": [],
    "tiny": [_TINY_1],
}


def _records_to_2(records: dict[str, Any]) -> None:
    """Corrections apply to all: midnight is decided for each code, and more spellings of stays are known."""
    records["midnight_to_end_of_day"] = None
    for key, word in [("admission_codes", "ADMISSION"), ("discharge_codes", "DISCHARGE")]:
        if records[key] == [f"HOSPITAL_{word}*"]:
            records[key] += [word, f"{word}/*", f"INPATIENT_{word}*"]


def _config_to_2(manifest: Manifest) -> None:
    for section, values in (_UNSET_1 | {"model": _NETWORK_1}).items():
        manifest["config"][section] |= values
    _records_to_2(manifest["config"]["records"])


def _labels_to_2(facts: Manifest) -> None:
    """Events with a zone were read in UTC, so the prediction times that came from them are in UTC."""
    facts["times_in_utc"] = True
    _records_to_2(facts["config"]["records"])


def _pretraining_to_2(manifest: Manifest) -> None:
    """Version 1 named no preset. It was the one whose methods' settings differ least, and the rest is the user's."""

    def changes_from(preset: str) -> dict[str, Any]:
        layers = [_PAPER_1, *_PRESETS_1[preset]]
        usual = {
            (name, key): value for layer in layers for name in layer for key, value in layer[name].items()
        }
        stored = manifest["config"]
        return {
            f"{name}.{key}": stored[name][key] for name, key in usual if stored[name][key] != usual[name, key]
        }

    preset = min(_PRESETS_1, key=lambda name: len(changes_from(name)))
    manifest["origin"] = {"preset": preset, "changes": changes_from(preset)}
    events = manifest["counts"]["Events of train and tuning"]
    unknown = events["dropped: neither the code nor an ancestor is in the vocabulary"]
    history = events["read"] - events["used as the date of birth, death, or the start or end of observation"]
    manifest["familiar"] = {"known_share": 1 - unknown / max(history, 1), "unknown_age_share": None}
    _config_to_2(manifest)


def _run_to_2(manifest: Manifest) -> None:
    _pretraining_to_2(manifest)
    manifest["event_rates_loss"] = None


def _model_to_2(manifest: Manifest) -> None:
    _config_to_2(manifest)
    manifest["familiar"] = {"known_share": None, "unknown_age_share": None}
    method = manifest["method"]
    if method in ("probe", "finetune", "scratch"):
        manifest["readers"] = [{"kind": "states"}]
    else:
        summaries = ["first", "last", "min", "max", "mean"] if method == "trees" else []
        knots = [0, 10, 20, 30, 40, 50, 60, 70, 80]
        unused = {"windows_days": [], "value_windows_days": [], "standardised": False}
        manifest["readers"] = [
            {"kind": "columns", "age_knots_years": knots, "summaries": summaries, **unused}
        ]
    member = {"method": method, "reader": 0, "weight": 1.0}
    manifest["outcome"] = [member | {"file": "weights.npz"}]
    manifest["death"] = [member | {"file": "competing_weights.npz"}] if "competing" in manifest else []
    manifest.setdefault("competing", None)
    manifest |= {"definition": {}} | dict.fromkeys(["predictors", "on_tuning", "profile", "recalibration"])


def _classifier_to_2(manifest: Manifest) -> None:
    manifest["config"]["notes_fit"]["method"] = "finetune"
    manifest["thresholds"] = None
    manifest["base_model"] = manifest["start"]


def _bert_to_2(manifest: Manifest) -> None:
    """Release 0.1.0 recorded only the BERT that the last stage started from."""
    manifest.setdefault("base_model", manifest["start"])


def _config_to_3(manifest: Manifest) -> None:
    config = manifest["config"]
    config["model"] |= {
        "block": "transformer",
        "count_damping": 10,
        "count_power": 0.75,
        "variable_dropout": 0,
    }
    config["corpus"]["variables"] = 0
    config["train"]["more_objectives"] = []
    if config["notes_fit"].get("method") == "auto":
        config["notes_fit"]["method"] = "stack"


def _pretraining_to_3(manifest: Manifest) -> None:
    _config_to_3(manifest)
    manifest["familiar"]["follow_up_days"] = None


def _model_to_3(manifest: Manifest) -> None:
    """The default labels were at visits. One's own index was stored as every_visit, so the two cannot be told apart."""
    _config_to_3(manifest)
    labels = manifest["definition"].get("labels", {})
    kinds = {"date": "any day", "random_visit": "visits", "first_visit": "visits"}
    kinds |= dict.fromkeys(["code", "every_code", "discharge"], "events")
    gap_days = labels.get("gap_days", 0)
    manifest["moments"] = {
        "kind": kinds.get(labels.get("at", ""), "unknown"),
        "after_events": None,
        "gap_days": gap_days,
    }
    manifest |= {"alerts": None, "leanings": None}
    manifest["heads_span_gap"] = gap_days > 0
    manifest["fitted_without_marks"] = manifest["profile"] is None  # version 1 had neither
    manifest["familiar"]["follow_up_days"] = labels.get("horizon_days")
    for profile in filter(None, [manifest["profile"], (manifest["recalibration"] or {}).get("profile")]):
        profile |= {"risks": [profile["risks"]], "feeds": None, "size": None}


_STEPS: dict[Kind, list[Callable[[Manifest], None]]] = {
    "corpus": [_pretraining_to_2, _pretraining_to_3],
    "run": [_run_to_2, _pretraining_to_3],
    "model": [_model_to_2, _model_to_3],
    "bert": [_bert_to_2],
    "classifier": [_classifier_to_2],
    "labels": [_labels_to_2],
}


def format_version(kind: Kind) -> int:
    return len(_STEPS[kind]) + 1


def stored_version(manifest: Manifest) -> int:
    """The labels of release 0.1.0 state none."""
    return manifest.get("format_version", 1)


def migrate(kind: Kind, manifest: Manifest) -> None:
    """Changes a manifest of any older version into the current one."""
    for step in _STEPS[kind][stored_version(manifest) - 1 :]:
        step(manifest)
    manifest["format_version"] = format_version(kind)


def migrate_store(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of a corpus's split. Version 1 had no gaps and no start of the record, and version 2 no values."""
    subjects = arrays["subjects"]
    if "gaps" not in arrays:
        arrays |= {"gaps": np.zeros(0, np.int64), "gaps_offsets": np.zeros(len(subjects) + 1, np.int64)}
    if "measurements" not in arrays:
        arrays["measurements"] = np.zeros(0, [("token", "<i4"), ("time", "<i8"), ("value", "<f4")])
        arrays["measurements_offsets"] = np.zeros(len(subjects) + 1, np.int64)
    if "start" not in (subjects.dtype.names or ()):
        offsets = arrays["tokens_offsets"]
        first = arrays["tokens"]["time"].take(offsets[:-1] + 1, mode="clip")
        arrays["subjects"] = _with_field(subjects, "start", np.where(np.diff(offsets) > 1, first, 2**61))
    if arrays["facts"].dtype.names is None:
        tokens = arrays["facts"].view([("token", "<i4")])
        arrays["facts"] = _with_field(tokens, "value", np.full(len(tokens), np.nan, np.float32))
    return arrays


def _with_field(records: np.ndarray, name: str, values: np.ndarray) -> np.ndarray:
    wider = np.empty(len(records), [*records.dtype.descr, (name, values.dtype)])
    wider[list(records.dtype.names or ())] = records
    wider[name] = values
    return wider


def first_checkpoint_layout(current: dict[str, Any]) -> dict[str, Any]:
    """What to read from a checkpoint of before version 0.3.0, which held Adam's moments of every weight."""
    adam = {"count": current["steps_at_scale"], "mu": current["parameters"], "nu": current["parameters"]}
    return {name: part for name, part in current.items() if name != "optimiser"} | {"adam": adam}


def migrate_checkpoint(stored: dict[str, Any], initial: dict[str, Any]) -> dict[str, Any]:
    """Each of the optimiser's arrays is named by a path, such as `1:mu:head.tasks`. Constants stay `initial`."""
    adam = stored.pop("adam")
    known = {f"{moment}:{name}": array for moment in ("mu", "nu") for name, array in adam[moment].items()}
    optimiser = {
        path: adam["count"] + 0
        if path.endswith(":count")
        else known.get(":".join(path.split(":")[-2:]), array)
        for path, array in initial["optimiser"].items()
    }
    return stored | {"optimiser": optimiser}
