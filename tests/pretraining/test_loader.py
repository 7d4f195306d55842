import multiprocessing
import os
import pickle
import signal
from contextlib import closing

import jax
import numpy as np
import pytest

from motor_jax.config.sizes import for_devices
from motor_jax.corpus.folder import Corpus
from motor_jax.messages import Interrupted
from motor_jax.pretraining.loader import Loader, packs_of
from motor_jax.pretraining.settings import run_settings
from motor_jax.training.mesh import data_mesh


def test_workers_give_the_packs_of_each_step_from_any_start_through_a_sigterm(corpus):
    source = Corpus.open(corpus)
    packs = packs_of(source.train, source.catalogue, source.config, 0)
    assert len(pickle.dumps(source.train)) < 1_000  # a worker maps the files
    mesh = data_mesh(2)
    plain = Loader(packs, mesh, 4, workers=0)
    with closing(Loader(packs, mesh, 4, workers=2)) as loader:
        for step in range(7, 27):
            jax.tree.map(np.testing.assert_array_equal, loader(step), plain(step))
            workers = [child for child in multiprocessing.active_children() if "grain" in child.name]
            assert len(workers) == 2
            os.kill(workers[0].pid, signal.SIGTERM)
        os.kill(workers[0].pid, signal.SIGKILL)
        with pytest.raises(Interrupted, match="worker of the loader was killed"):
            list(map(loader, range(27, 60)))
    assert not any(worker.is_alive() for worker in workers)


def test_a_step_fills_the_devices_unless_its_size_was_given(corpus):
    source = Corpus.open(corpus)

    def packs(overrides):
        return run_settings(source, corpus, None, None, None, overrides, devices=8)[0].train.packs_per_step

    assert (packs({}), packs({"train.packs_per_step": 3})) == (8, 3)
    assert for_devices(source.config.updated({"train.packs_per_step": 9}), 8).train.packs_per_step == 16
