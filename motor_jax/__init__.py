"""MOTOR, a time-to-event foundation model for health records.

The names in `__all__` are the public interface. Each is imported on first use, so that
`motor --help` starts at once and an accelerator machine needs none of the data libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from motor_jax.corpus.prepare import prepare
    from motor_jax.evaluation.evaluate import evaluate
    from motor_jax.labels.label import label
    from motor_jax.messages import MotorError
    from motor_jax.methods.fit import fit
    from motor_jax.methods.model import load_model
    from motor_jax.methods.predict import predict
    from motor_jax.notes.evaluate import notes_evaluate
    from motor_jax.notes.findings import notes_findings
    from motor_jax.notes.fit import notes_fit
    from motor_jax.notes.label import notes_label
    from motor_jax.notes.predict import notes_predict
    from motor_jax.notes.pretrain import notes_pretrain
    from motor_jax.pretrained.embed import embed
    from motor_jax.pretrained.export import export
    from motor_jax.pretrained.forecast import forecast, list_tasks
    from motor_jax.pretrained.pretrain import pretrain
    from motor_jax.pretrained.risks import rank_risks
    from motor_jax.pretrained.run import load_run
    from motor_jax.records.convert.omop import convert_omop
    from motor_jax.records.convert.table import convert_table
    from motor_jax.tables.form import TableFormat
    from motor_jax.workflows.bench import bench
    from motor_jax.workflows.compare import compare
    from motor_jax.workflows.demo import demo
    from motor_jax.workflows.doctor import doctor
    from motor_jax.workflows.explanation.explain import explain
    from motor_jax.workflows.inspection.inspect import inspect
    from motor_jax.workflows.launcher import launcher
    from motor_jax.workflows.plan import plan
    from motor_jax.workflows.simulate import simulate

__all__ = [
    "MotorError",
    "TableFormat",
    "bench",
    "compare",
    "convert_omop",
    "convert_table",
    "demo",
    "doctor",
    "embed",
    "evaluate",
    "explain",
    "export",
    "fit",
    "forecast",
    "inspect",
    "label",
    "launcher",
    "list_tasks",
    "load_model",
    "load_run",
    "notes_evaluate",
    "notes_findings",
    "notes_fit",
    "notes_label",
    "notes_predict",
    "notes_pretrain",
    "plan",
    "predict",
    "prepare",
    "pretrain",
    "rank_risks",
    "simulate",
]

_MODULES = {
    "MotorError": "messages",
    "TableFormat": "tables.form",
    "bench": "workflows.bench",
    "compare": "workflows.compare",
    "convert_omop": "records.convert.omop",
    "convert_table": "records.convert.table",
    "demo": "workflows.demo",
    "doctor": "workflows.doctor",
    "embed": "pretrained.embed",
    "evaluate": "evaluation.evaluate",
    "explain": "workflows.explanation.explain",
    "export": "pretrained.export",
    "fit": "methods.fit",
    "forecast": "pretrained.forecast",
    "inspect": "workflows.inspection.inspect",
    "label": "labels.label",
    "launcher": "workflows.launcher",
    "list_tasks": "pretrained.forecast",
    "load_model": "methods.model",
    "load_run": "pretrained.run",
    "notes_evaluate": "notes.evaluate",
    "notes_findings": "notes.findings",
    "notes_fit": "notes.fit",
    "notes_label": "notes.label",
    "notes_predict": "notes.predict",
    "notes_pretrain": "notes.pretrain",
    "plan": "workflows.plan",
    "predict": "methods.predict",
    "prepare": "corpus.prepare",
    "pretrain": "pretrained.pretrain",
    "rank_risks": "pretrained.risks",
    "simulate": "workflows.simulate",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'motor_jax' has no attribute {name!r}")
    return getattr(import_module(f"motor_jax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
