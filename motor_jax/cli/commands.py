"""The list of commands, with what sets each apart from its function and from the options that all share."""

from pathlib import Path

from motor_jax.cli import actions
from motor_jax.cli.build import Command
from motor_jax.cli.options import TIME, Option, names, overrides
from motor_jax.cli.process import hide_background_tracebacks, prefer_the_cpu, take_gpu_memory_as_needed
from motor_jax.methods import METHODS
from motor_jax.parallel.memory import reuse_freed_memory

_COMPUTES = [reuse_freed_memory, take_gpu_memory_as_needed]
_COMPUTES_BESIDE_TRAINING = [*_COMPUTES, prefer_the_cpu]
_SAVES_CHECKPOINTS = [reuse_freed_memory, hide_background_tracebacks]

_SITE = Option("records.KEY=VALUE", "Read another site's records otherwise.", "--set", list[str], overrides)
_REPORT = Option("REPORT", flag="--out")
_SCORED_SPLIT = Option("held_out|tuning")
_BERT = Option("FOLDER|OWNER/NAME", kind=str)
_TASKS = "celiac_disease, heart_attack, lupus, nafld, pancreatic_cancer, stroke, readmission"

GROUPS = {
    "convert": "Turn a hospital's export into a MEDS folder.",
    "import": "Turn another package's checkpoint into a run.",
    "notes": "Work on clinical text.",
    "study": "Rerun a paper's studies on your own data.",
}

COMMANDS = {
    "demo": Command("Run the whole job on simulated records.", before=_COMPUTES),
    "simulate": Command(
        "Write simulated records, with their true hazards.",
        {
            "seed": Option(help="The same seed gives the same records."),
            "other_site": Option(help="Code as a second site does, without 55% of the codes."),
        },
    ),
    "inspect": Command(
        "Summarise records, and warn of what would bias a model.", {"out": Option("PAGE.html")}
    ),
    "prepare": Command(
        "Turn records into a corpus to pretrain on.",
        {
            "withhold": Option("CODE_PATTERN"),
        },
    ),
    "pretrain": Command("Pretrain on a corpus.", before=_SAVES_CHECKPOINTS, action=actions.on_a_cluster),
    "tasks": Command(
        "List or search what a run can forecast.",
        {"search": None},
        action=actions.show_tasks,
        function="list_tasks",
    ),
    "forecast": Command(
        "Predict a pretraining task, with no fitting.", {"overrides": _SITE}, before=_COMPUTES
    ),
    "rank-risks": Command(
        "Rank one subject's risks of every pretraining task.",
        {
            "subject": Option("ID", flag="--subject"),
            "time": TIME,
            "by": Option(),
            "overrides": _SITE,
        },
        before=_COMPUTES_BESIDE_TRAINING,
        action=actions.show_risks,
    ),
    "label": Command(
        "Label the time to an outcome, in a cohort.",
        {
            "task": Option(
                "NAME|FILE", f"{_TASKS}, a finding as in finding_edema, or a YAML file.", kind=str
            ),
            "codes": Option("CODE_PATTERN", "The outcome, such as 'ICD10CM/I21*'.", flag="--code"),
            "values": Option("RULE", flag="--value"),
            "each": Option("CODE_PATTERN"),
        },
    ),
    "fit": Command(
        "Fit a model of one outcome.",
        {"method": Option(help=f"One of {', '.join(METHODS)}.")},
        before=_COMPUTES,
    ),
    "predict": Command(
        "Predict a hazard curve, or a probability, for each label.", {"overrides": _SITE}, before=_COMPUTES
    ),
    "embed": Command(
        "Write the model's state at each prediction time.", {"overrides": _SITE}, before=_COMPUTES
    ),
    "explain": Command(
        "Show what raises and lowers one subject's risk.",
        {"out": Option("PAGE.html"), "overrides": _SITE},
        before=_COMPUTES_BESIDE_TRAINING,
    ),
    "evaluate": Command(
        "Score predictions, and write a report.", {"out": _REPORT}, action=actions.show_report
    ),
    "compare": Command(
        "Fit and score every method on every task.",
        {
            "out": _REPORT,
            "run": Option("RUN", kind=list[Path]),
            "folds": Option("N"),
            "fits": Option("FOLDER"),
            "split": _SCORED_SPLIT,
        },
        before=_COMPUTES,
        action=actions.show_report,
    ),
    "export": Command("Copy a run or a model for sharing, with its card.", {"run": Option("RUN|MODEL")}),
    "map": Command(
        "Propose a code that the run knows for each that it does not.",
        {
            "out": Option("MAP.csv"),
            "crosswalks": Option(flag="--crosswalk"),
            "encoder": Option("words|FOLDER|OWNER/NAME", kind=str),
            "overrides": _SITE,
        },
        before=_COMPUTES_BESIDE_TRAINING,
    ),
    "recalibrate": Command(
        "Correct a model's level and slope from a few local labels.",
        {
            "out": Option("MODEL2"),
            "overrides": _SITE._replace(
                metavar="SECTION.KEY=VALUE", help="Change a setting of records or of alerts."
            ),
        },
        before=_COMPUTES,
    ),
    "score": Command(
        "Write the risks of everyone in the model's cohort, on a day or at a moment.",
        {"on": Option("DATE|'DATE TIME'"), "overrides": _SITE},
        before=_COMPUTES_BESIDE_TRAINING,
        action=actions.show_drift,
        epilog=f"The exit status is {actions.DRIFTED} if the data has drifted.",
    ),
    "doctor": Command(
        "Check the install, each kernel and a few steps.",
        before=_COMPUTES,
        action=actions.show_checkup,
        epilog="It needs no data, and prints none. Paste its output into a bug report.",
    ),
    "bench": Command(
        "Time a part beside its plain twin and bare matmuls.", before=_COMPUTES, action=actions.show_figures
    ),
    "plan": Command(
        "Give a run's memory and hours before it starts.",
        {
            "device": Option("v100|a100|h100|tpu-v5e", "It need not be there.", flag="--device"),
            "corpus": Option("CORPUS"),
            "subjects": Option("N"),
            "events": Option("N"),
        },
        action=actions.show_figures,
    ),
    "launcher": Command("Write a launcher for Slurm, a TPU slice or MEDS-DEV."),
    "convert omop": Command(
        "Convert tables in the OMOP CDM.",
        {"source": Option(kind=str), "schema": Option("NAME"), "sample": Option("SHARE")},
    ),
    "convert table": Command(
        "Convert your own tables, long or wide.",
        {
            **dict.fromkeys(["subject", "time", "days", "hours", "minutes"], Option("COLUMN")),
            **dict.fromkeys(["sex", "age", "group"], Option("COLUMN")),
            **dict.fromkeys(["wide", "static"], Option("COLUMN,COLUMN", parse=names)),
            **dict.fromkeys(["birth", "death"], Option("CODE")),
            "code": Option("COLUMN[=TERMINOLOGY]"),
            "value": Option("COLUMN", "Its number or text. By default value, numeric_value and text_value."),
            "unit": Option("COLUMN", "The value's unit. By default unit, units or valueuom."),
            "category": Option("NAME,NAME", parse=names),
            "follow_up": Option("COLUMN[=UNIT]"),
            "status": Option("COLUMN[=CODE]"),
            "onset": Option("COLUMN[+DURATION][=CODE]"),
            "last_row": Option("discharge|censored"),
            "missing": Option("[CODE=]VALUE"),
        },
    ),
    "import femr": Command("Import a checkpoint of FEMR 0.1, such as the released MOTOR."),
    "notes findings": Command(
        "Turn the findings of radiology reports into events.",
        {"uncertain": Option("drop|keep"), "phrases": Option("NAME|FILE", kind=str)},
        columns=["text", "subject_id", "note_id", "time"],
    ),
    "notes label": Command(
        "Label notes, by their visits' codes or their own columns.",
        {
            "task": Option("NAME|FILE", "top_50_codes, social_determinants or a YAML file.", kind=str),
            "most_frequent": Option("N"),
            "overrides": _SITE,
        },
        columns=["text", "subject_id", "note_id", "time", "labels"],
    ),
    "notes pretrain": Command(
        "Pretrain a BERT further on notes.",
        {"start": _BERT, "config": Option("FILE", "A YAML file of settings.", kind=str)},
        columns=["text", "subject_id", "note_id"],
        before=_SAVES_CHECKPOINTS,
        action=actions.on_a_cluster,
    ),
    "notes fit": Command(
        "Fit a classifier to labelled notes.",
        {"start": _BERT, "config": Option("paper|FILE", "The paper's recipe, or a YAML file.", kind=str)},
        columns=["text", "subject_id", "note_id", "labels"],
        before=_SAVES_CHECKPOINTS,
    ),
    "notes predict": Command(
        "Give each note a probability of each label.",
        {"out": Option("FOLDER")},
        columns=["text", "subject_id", "note_id", "time", "labels"],
        before=_COMPUTES,
    ),
    "notes evaluate": Command(
        "Score predictions beside TF-IDF, and write a report.",
        {"out": _REPORT, "split": _SCORED_SPLIT},
        columns=["text", "subject_id", "note_id", "labels"],
        action=actions.show_report,
    ),
    "study paper": Command(
        "Rerun the MOTOR paper's studies on any MEDS folder.",
        {
            "studies": Option("A,B", parse=names),
            "tasks": Option("NAME|FILE", flag="--task", kind=list[str]),
            "methods": Option("A,B", parse=names),
            "split": _SCORED_SPLIT,
            "other_site": Option("DATA"),
            "code_map": Option("MAP.csv", flag="--map"),
        },
        before=_COMPUTES,
    ),
    "study transfer": Command(
        "Pretrain BERT on each site's notes, and fit each to every task.",
        {"sites": None, "start": _BERT, "config": Option()},
        before=_COMPUTES,
        action=actions.with_sites,
    ),
}
