"""FEMR's half of eval/against_femr.py, which runs this in an environment of its own.

For each line that it reads, it trains on every pack, and writes the seconds of the steps and of making their targets.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from femr.models import config, tasks, transformer
from scipy import sparse

LAST_PIECE_END_DAYS = 1e5
TIME_FEATURES = 5


def network_and_task(shape: dict[str, Any]) -> tuple[Any, Any]:
    task = tasks.MOTORTask(
        [(str(number), rate) for number, rate in enumerate(shape["rates"])],
        [*shape["piece_starts_days"], LAST_PIECE_END_DAYS],
        shape["piece_width"],
    )
    body = config.FEMRTransformerConfig(
        vocab_size=shape["vocabulary"],
        is_hierarchical=True,
        hidden_size=shape["width"],
        intermediate_size=shape["mlp_width"],
        n_heads=shape["heads"],
        n_layers=shape["layers"],
        attention_width=shape["window"],
    )
    network = transformer.FEMRModel(
        config.FEMRModelConfig.from_transformer_task_configs(body, task.get_task_config())
    )
    # Every other layer would be a recurrence, which the paper's model does not have.
    network.transformer.layers = torch.nn.ModuleList(
        transformer.FEMREncoderLayer(body, use_hawk=False) for _ in range(shape["layers"])
    )
    return network, task


def batch_and_targets(file: str) -> tuple[dict[str, Any], dict[str, Any]]:
    pack = np.load(file)  # noqa: TID251, as motor_jax is not installed here
    has_part = pack["weights"] != 0
    inputs = {
        "hierarchical_tokens": pack["parts"][has_part].astype(np.int64),
        "hierarchical_weights": pack["weights"][has_part].astype(np.float32),
        "token_indices": np.append(0, has_part.sum(axis=1).cumsum()),
        "ages": pack["age_days"],
        "time_data": np.zeros((len(has_part), TIME_FEATURES), np.float32),
        "subject_lengths": np.bincount(pack["segment"]),
        "label_indices": pack["position"].astype(np.int64),
    }
    delays = sparse.csr_array(pack["delay_days"].astype(np.float32))
    batch = {
        "subject_ids": torch.tensor(pack["segment"])[None],
        "transformer": {name: torch.tensor(array)[None] for name, array in inputs.items()},
    }
    return batch, {
        "censor_time": torch.tensor(pack["follow_up_days"], dtype=torch.float32),
        "time_sparse": {name: torch.tensor(getattr(delays, name)) for name in ("data", "indices", "indptr")},
    }


if __name__ == "__main__":
    network, task = network_and_task(json.loads(Path(sys.argv[1]).read_bytes()))
    optimiser = torch.optim.AdamW(network.parameters(), 1e-4)
    packs = [batch_and_targets(file) for file in sys.argv[2:]]
    for _ in sys.stdin:
        in_steps = in_targets = 0.0
        for batch, listed in packs:
            started = time.perf_counter()
            targets = {name: dense[None] for name, dense in task.cleanup(listed).items()}
            made = time.perf_counter()
            loss, _ = network(batch | {"task": targets})
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            in_steps += time.perf_counter() - made
            in_targets += made - started
            if not loss.isfinite():
                sys.exit("FEMR's loss is not finite")
        print(json.dumps([in_steps, in_targets]), flush=True)
