"""JAX programs with a NaN planted in each. Without `bad`, each is its innocent twin. `# @name` marks the origin."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


def batch(step):
    return np.random.default_rng(step).normal(size=(8, 4)).astype("float32")


def train(objective, spoil=None, steps=5):
    @partial(jax.jit, donate_argnums=0)
    def update(params, x):
        loss, grads = jax.value_and_grad(objective)(params, x)
        return jax.tree.map(lambda p, g: p - 0.01 * g, params, grads), loss

    params = {"w": jnp.asarray(batch(99)[:4])}
    for step in range(steps):
        x = batch(step)
        if step == 3 and spoil:
            spoil(x)
        params, loss = update(params, x)
    return float(loss), np.asarray(params["w"]).tobytes().hex()


def entropy(bad):
    def objective(params, x):
        p = jax.nn.softmax(x @ params["w"])
        logp = jnp.log(p) if bad else jax.nn.log_softmax(x @ params["w"])  # @entropy
        return -(p * logp).mean()

    return train(objective, lambda x: x.__imul__(500))


def distance(bad):
    def length(w, row):
        return jnp.sqrt(((row @ w) ** 2).sum() + (0 if bad else 1e-6))  # @distance

    return train(lambda params, x: jax.vmap(length, (None, 0))(params["w"], x).mean(), lambda x: x[2].fill(0))


def unselected_branch(bad):
    def objective(params, x):
        y = x @ params["w"]
        grown = jnp.exp(y if bad else jnp.minimum(y, 5))  # @unselected_branch
        return jnp.where(y > 5, y, grown).mean()

    return train(objective, lambda x: x.__imul__(100))


def masked_row(bad):
    def objective(params, x):
        scores = jnp.where(x != 0, x @ params["w"], -jnp.inf if bad else -1e9)
        return jax.nn.softmax(scores)[:, 0].mean()  # @masked_row

    return train(objective, lambda x: x[5].fill(0))


def recurrent(bad):
    def objective(params, x):
        def cell(state, row):
            return jnp.tanh(state @ params["w"]) + row / (jnp.abs(row).max() + (0 if bad else 1)), state  # @recurrent

        return jax.lax.scan(cell, jnp.zeros(4), x)[0].sum()

    return train(objective, lambda x: x[6].fill(0))


def from_a_table(bad):
    def objective(params, x):
        return (x @ params["w"]).mean()  # @from_a_table

    return train(objective, lambda x: x.__setitem__((5, 1), np.nan if bad else 0))


def without_jit(bad):
    def objective(w, x):
        return jnp.log(jnp.abs(x @ w) + (0 if bad else 1)).mean()  # @without_jit

    w = jnp.asarray(batch(99)[:4])
    for step in range(4):
        loss, grad = jax.value_and_grad(objective)(w, batch(step) * (step != 2))
        w = w - 0.01 * grad
    return float(loss)


def inference(bad):
    cosine = jnp.asarray(np.float32([0.5, 1.0001]))
    angles = jax.jit(lambda x: jnp.arccos(x if bad else x.clip(-1, 1)))(cosine)  # @inference
    return float(angles.mean())


def refused(bad):
    roots = jnp.sqrt(jnp.asarray(batch(0)) + (0 if bad else 9))  # @refused
    assert jnp.isfinite(roots).all()


def guarded(_):
    def objective(params, x):
        y = x @ params["w"]
        logs = jnp.where(x > 0, jnp.log(x), 0)
        scores = jnp.where(jnp.tri(8, 4, dtype=bool), y, -jnp.inf)
        best = jax.lax.fori_loop(0, 4, lambda at, low: jnp.minimum(low, x[at, 0]), jnp.inf)
        return (jax.nn.softmax(scores) * logs).mean() + best

    masked = jax.jit(lambda x: jnp.where(x > 0, x, -jnp.inf))(batch(0))
    gaps = jnp.log(jnp.asarray(batch(1)))
    return train(objective), float(masked.min()), float(jnp.where(batch(1) > 0, gaps, 0).sum())


def flax_model(bad):
    import flax.linen as nn
    import optax
    from flax.training.train_state import TrainState

    class Pool(nn.Module):
        @nn.compact
        def __call__(self, x, mask):
            count = mask.sum(1) if bad else jnp.maximum(mask.sum(1), 1)
            return (x * mask).sum(1) / count  # @flax_model

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x, mask):
            x = nn.SelfAttention(2)(nn.LayerNorm()(x), mask=nn.make_causal_mask(x[..., 0]))
            return nn.Dense(3)(Pool()(x, mask))

    @partial(jax.jit, donate_argnums=0)
    def update(state, x, mask):
        def objective(params):
            logits = state.apply_fn(params, x, mask)
            loss = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.array([0, 1])).mean()
            return loss, logits.max()

        (loss, top), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
        return state.apply_gradients(grads=grads), {"highest": top, "loss": loss}

    x, mask = batch(0).reshape(2, 4, 4), np.ones((2, 4, 1), "float32")
    params = jax.jit(Model().init)(jax.random.key(0), x, mask)
    state = TrainState.create(apply_fn=Model().apply, params=params, tx=optax.adamw(1e-2))
    for step in range(5):
        state, metrics = update(state, x, mask * np.float32([1, step != 3])[:, None, None])
    return float(metrics["loss"])


def skips_bad_updates(_):
    import optax

    optimizer = optax.apply_if_finite(optax.sgd(0.01), 3)

    @jax.jit
    def update(w, state, x):
        loss, grads = jax.value_and_grad(lambda w: jnp.sqrt(((x @ w) ** 2).sum()))(w)
        updates, state = optimizer.update(grads, state)
        return w + updates, state, loss, jnp.linalg.norm(grads)

    w = jnp.asarray(batch(99)[:4])
    state = optimizer.init(w)
    for step in range(4):
        w, state, loss, norm = update(w, state, batch(step) * (step != 1))
        float(norm)
    return float(loss)


def late(_):
    update = jax.jit(jax.value_and_grad(lambda w, left: jnp.sqrt(left) * w.sum()))
    return [update(jnp.ones(2), np.float32(149.5 - step)) for step in range(3000)][-1]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if name != "ok":
            print(globals()[name]("ok" not in sys.argv))
