# The public interface. __init__.py reads this list.

from motor_jax.convert.omop import convert_omop as convert_omop
from motor_jax.convert.table import convert_table as convert_table
from motor_jax.corpus.prepare import prepare as prepare
from motor_jax.deployment.export import export as export
from motor_jax.deployment.score import score as score
from motor_jax.explanation.explain import explain as explain
from motor_jax.inference.embed import embed as embed
from motor_jax.inference.forecast import forecast as forecast
from motor_jax.inference.forecast import list_tasks as list_tasks
from motor_jax.inference.risks import rank_risks as rank_risks
from motor_jax.inspection.inspect import inspect as inspect
from motor_jax.io.tables.form import TableFormat as TableFormat
from motor_jax.labels.label import label as label
from motor_jax.mapping.propose import map as map
from motor_jax.messages import MotorError as MotorError
from motor_jax.methods.fit import fit as fit
from motor_jax.methods.folder import load_model as load_model
from motor_jax.methods.predict import predict as predict
from motor_jax.methods.recalibrate import recalibrate as recalibrate
from motor_jax.notes.bert.pretrain import notes_pretrain as notes_pretrain
from motor_jax.notes.evaluate import notes_evaluate as notes_evaluate
from motor_jax.notes.fit import notes_fit as notes_fit
from motor_jax.notes.label import notes_label as notes_label
from motor_jax.notes.predict import notes_predict as notes_predict
from motor_jax.notes.radiology.findings import notes_findings as notes_findings
from motor_jax.performance.bench import bench as bench
from motor_jax.performance.doctor import doctor as doctor
from motor_jax.performance.plan import plan as plan
from motor_jax.pretraining.launcher import launcher as launcher
from motor_jax.pretraining.pretrain import pretrain as pretrain
from motor_jax.report.evaluate import evaluate as evaluate
from motor_jax.runs.import_femr import import_femr as import_femr
from motor_jax.runs.run import load_run as load_run
from motor_jax.simulation.simulate import simulate as simulate
from motor_jax.studies.compare import compare as compare
from motor_jax.studies.demo import demo as demo
from motor_jax.studies.paper.study import study_paper as study_paper
from motor_jax.studies.transfer import study_transfer as study_transfer

__version__: str
__all__: list[str]
