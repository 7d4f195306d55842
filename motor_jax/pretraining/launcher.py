"""The files that start pretraining on a cluster or under MEDS-DEV."""

import shutil

from motor_jax.config.arguments import public
from motor_jax.config.loading import SHIPPED
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, new_file, new_folder
from motor_jax.messages import MotorError, log

_FOLDER = SHIPPED / "launchers"
_SCRIPTS = {"slurm": "slurm.sbatch", "tpu": "tpu.sh"}


@public
def launcher(kind: str, out: PathLike, *, overwrite: bool = False) -> None:
    """Writes a file that starts pretraining on a cluster or under MEDS-DEV.

    Parameters
    ----------
    kind
        `slurm`, `tpu` or `meds-dev`.
    out
        The script to write, or for `meds-dev` the folder.
    overwrite
        Whether to replace an earlier output.

    Examples
    --------
    >>> motor_jax.launcher("slurm", "motor.sbatch")
    """
    if kind in _SCRIPTS:
        with new_file(out, overwrite) as script:
            shutil.copyfile(_FOLDER / _SCRIPTS[kind], script)
            script.chmod(script.stat().st_mode | 0o111)
        log.info(f"Wrote {out}. Its first lines say how to use it.")
    elif kind == "meds-dev":
        with new_folder(out, overwrite, layouts.MEDS_DEV) as folder:
            shutil.copyfile(_FOLDER / "meds_dev.yaml", folder / layouts.MEDS_DEV.marker)
        log.info(f"Wrote {out}. MEDS-DEV finds it as MEDS_DEV/models/motor, in its own installation.")
    else:
        raise MotorError(f"There is no launcher {kind!r}. Choose one of slurm, tpu or meds-dev.")
