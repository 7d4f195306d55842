"""FEMR 0.1's tokens and network as they are described, one event at a time and in float64."""

import datetime

import msgpack
import numpy as np

from eval.femr_checkpoint import TASK, TRANSFORMER, random_weights


class PlainFemr:
    def __init__(self, folder, sizes, parents):
        dictionary = msgpack.unpackb((folder / "dictionary").read_bytes())
        self.sizes = sizes
        self.entries = dictionary["ontology_rollup"][: sizes.vocab_size]
        self.all_parents = dictionary["all_parents"]
        self.ages = dictionary["age_stats"]
        self.parents = parents
        self.weights = random_weights(sizes)

    def rows(self, code, number=None, text=None):
        def where(kind, codes, holds=lambda entry: True):
            return {
                row
                for row, entry in enumerate(self.entries)
                if entry["type"] == kind and entry["code_string"] in codes and holds(entry)
            }

        if number is not None:
            return where(1, [code], lambda entry: entry["val_start"] <= number < entry["val_end"])
        if text is not None:
            return where(2, [code], lambda entry: entry["text_string"] == text)
        if code in self.all_parents:
            return where(0, self.all_parents[code])
        return set().union(*map(self.rows, self.parents.get(code, [])))

    def tokens(self, events):
        """From one subject's (time, code, number, text), in order."""
        came = {}
        for time, *event in events:
            rows = self.rows(*event)
            today = came.setdefault(time.date(), set())
            if rows - today:
                today |= rows
                yield time, sorted(rows)

    def state(self, events, now):
        times, sets = zip(*self.tokens([event for event in events if event[0] <= now]), strict=True)
        origin = datetime.datetime.combine(events[0][0].date(), datetime.time())
        days = np.array([(time - origin).total_seconds() // 60 for time in times]) / 1_440
        z = (days - self.ages["mean"]) / self.ages["std"]
        table = self.weights[f"{TRANSFORMER}embed"]["embeddings"].astype(float)
        x = self.norm("rms_norm", np.array([table[rows].sum(axis=0) for rows in sets]))
        for layer in range(self.sizes.n_layers):
            block = f"loop_{layer}/TransformerBlock/~/"
            inputs = [self.norm(f"{block}rms_norm", x), *([z, z**2] * self.sizes.with_age_beta)]
            inner = self.linear(f"{TRANSFORMER}{block}linear", np.column_stack(inputs))
            q, k, v, f = np.split(inner, self.sizes.hidden_size * np.arange(1, 4), axis=1)
            gelu = f / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (f + 0.044715 * f**3)))
            x = x + self.linear(
                f"{TRANSFORMER}{block}linear_1", np.hstack([self.attend(q, k, v, days), gelu])
            )
        return self.norm("rms_norm_1", x)[-1]

    def attend(self, q, k, v, days):
        q, k, v = (part.reshape(len(days), self.sizes.n_heads, -1) for part in (q, k, v))
        size = q.shape[2]
        turn = np.exp(1j * days[:, None, None] * 10 ** (-8 * np.arange(size // 2) / (size / 2 - 1)))
        q, k = ((part[..., ::2] + 1j * part[..., 1::2]) * turn for part in (q, k))
        scores = np.einsum("ihc,jhc->hij", q, k.conj()).real / size**0.5
        back = np.subtract.outer(*[np.arange(len(days))] * 2)
        shares = np.exp(scores) * ((back >= 0) & (back <= self.sizes.attention_width))
        return np.einsum("hij,jhc->ihc", shares / shares.sum(axis=2, keepdims=True), v).reshape(len(days), -1)

    def hazards_per_minute(self, state):
        by_piece = self.linear(f"{TASK}/~/linear", state).reshape(self.sizes.pieces, -1)
        return 2 ** (
            by_piece @ self.weights[TASK]["code_weight"].T + self.weights[TASK]["code_weight_bias"].T
        )

    def norm(self, name, x):
        return self.weights[TRANSFORMER + name]["scale"] * x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)

    def linear(self, name, x):
        return x @ self.weights[name]["w"] + self.weights[name]["b"]
