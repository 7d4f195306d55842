"""What DeepSurv, DeepHit and Deep Survival Machines each make of a network's outputs.

A loss is over one batch, where padding weighs 0. A weight acts as that many copies of its row.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr, logsumexp
from jaxtyping import Array, Bool, Float

_RANKING_SCALE = 0.1  # DeepHit's σ
_MOST_LOG_SHAPE = 3.0


class TrainingBatch(NamedTuple):
    features: Float[Array, "rows features"]
    days: Float[Array, " rows"]
    observed: Bool[Array, " rows"]
    weight: Float[Array, " rows"]


def cox_loss(outputs: Float[Array, "rows 1"], batch: TrainingBatch, _: Array) -> Array:
    """Breslow's negative log partial likelihood (Katzman et al.), with risk sets drawn from the batch."""
    score = outputs[:, 0] - outputs.max()
    cases = batch.weight * batch.observed
    order = jnp.argsort(-batch.days)
    at_risk = jnp.cumsum((batch.weight * jnp.exp(score))[order])
    at_risk = at_risk[jnp.searchsorted(-batch.days[order], -batch.days, side="right") - 1]
    return cases @ (jnp.log(at_risk / batch.weight.sum() + 1e-30) - score) / batch.weight.sum()


def deephit_log_survival(outputs: Float[Array, "rows bins+1"]) -> Float[Array, "rows bins+1"]:
    """At each edge, from 0. The outputs are the logits of each bin and of outliving them all."""
    return jax.lax.cumlogsumexp(jax.nn.log_softmax(outputs), axis=1, reverse=True)


def deephit_loss(outputs: Array, batch: TrainingBatch, constants: Float[Array, " 1+bins+1"]) -> Array:
    """The likelihood of the bin, plus a loss on each comparable pair of the batch (Lee et al.).

    `constants` is the second term's weight, then the edges. A row censored within a bin survives that share of it.
    """
    ranking_weight = constants[0]
    edges = constants[1:]
    log_survival = deephit_log_survival(outputs)
    share = batch.weight / batch.weight.sum()
    bins = jnp.arange(len(edges))
    end = jax.nn.one_hot(jnp.searchsorted(edges, batch.days), len(edges))  # of its bin; none if past the last
    blend = jnp.maximum(1 - jnp.abs(jnp.interp(batch.days, edges, bins.astype(float))[:, None] - bins), 0)
    is_case = batch.observed & (batch.days <= edges[-1])
    in_bin = (jnp.roll(end, -1, axis=1) * jax.nn.log_softmax(outputs)).sum(axis=1)
    likelihood = -share @ jnp.where(is_case, in_bin, (blend * log_survival).sum(axis=1))
    survival = end @ jnp.exp(log_survival).T  # [i, j]: of j, at the end of i's bin
    earlier = is_case[:, None] & (batch.days[:, None] < batch.days)
    ranking = earlier * jnp.exp((jnp.diag(survival)[:, None] - survival) / _RANKING_SCALE)
    return likelihood + ranking_weight * share @ ranking @ share


def mixture_logs(
    outputs: Float[Array, "rows 3*components"], days: Array, distribution: str
) -> tuple[Array, Array]:
    """The log survival and log density at `days` of a mixture of Weibulls or log-normals (Nagpal et al.)."""
    gate, log_scale, log_shape = jnp.split(outputs, 3, axis=1)
    log_shape = _MOST_LOG_SHAPE * jnp.tanh(log_shape / _MOST_LOG_SHAPE)
    log_days = jnp.log(days)[..., None]
    z = jnp.exp(log_shape) * (log_days - log_scale)
    if distribution == "weibull":
        log_survival = -jnp.exp(jnp.minimum(z, 30))
        log_density = z + log_survival
    else:
        log_survival = log_ndtr(-z)
        log_density = jax.scipy.stats.norm.logpdf(z)
    log_gate = jax.nn.log_softmax(gate)
    joint_log_density = log_gate + log_density + log_shape - log_days
    return logsumexp(log_gate + log_survival, -1), logsumexp(joint_log_density, -1)


def mixture_loss(outputs: Array, batch: TrainingBatch, _: Array, distribution: str) -> Array:
    log_survival, log_density = mixture_logs(outputs, batch.days, distribution)
    return -batch.weight @ jnp.where(batch.observed, log_density, log_survival) / batch.weight.sum()
