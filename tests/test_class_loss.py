"""A custom class loss: on both implementations, with weights of its own, and never stale."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from slicer_ae import InputError, Slicer, compare_features, training
from slicer_ae.backend import keras, ops
from slicer_ae.estimators.improved import ImprovedSlicer
from slicer_ae.optimized import trainer
from slicer_ae.optimized.class_loss import describe_class_loss
from slicer_ae.optimized.device import get_device
from test_optimized import IS_JAX, assert_same_training, jit, smooth_relu  # noqa: F401

RNG, Y = np.random.default_rng(0), np.arange(40) % 2
IMAGES, TABLE = RNG.integers(256, size=(40, 8, 8), dtype="uint8"), RNG.normal(size=(40, 3))
SETTINGS = {"scale": 1.0, "offsets": np.zeros(200, "float32")}


@dataclass(eq=False, repr=False)
class ScaledSlicer(Slicer):
    scale: float = 1.0

    def compute_class_errors(self, signs, scores, codes):
        scale = self.scale * SETTINGS["scale"] + ops.sum(ops.array(SETTINGS["offsets"]))
        return scale * ops.sum(ops.square(signs - scores), axis=1) / 2


class PairwiseSlicer(Slicer):
    """Compares a batch's rows, has a NaN gradient for equal rows, and has both kinds of state."""

    def build_model(self, *parts, **settings):
        self.centre_ = keras.Variable(np.full(self.n_components, 0.5, "float32"))
        self.average_ = keras.Variable(0.0, trainable=False)
        return super().build_model(*parts, **settings)

    def compute_class_errors(self, signs, scores, codes):
        squares = ops.sum(ops.square(codes[:, None] - codes[None]), axis=2)
        distances = ops.mean(ops.sqrt(squares + ops.eye(ops.shape(codes)[0])), axis=1)
        self.average_.assign(ops.stop_gradient(ops.mean(scores)) * 0 + 1)
        return distances + ops.sum(ops.square(codes - signs * self.centre_), axis=1) / 10

    def build_optimizer(self):
        return keras.optimizers.Adam(0.05, epsilon=1.0)  # steps proportional to the gradient


def make_pairwise_job(seed, row_count):
    X, y = IMAGES[:row_count], [None, *Y[1:row_count]]
    return (
        PairwiseSlicer(4, epochs=1, random_state=seed)
        .prepare_fit(X, y, None, IMAGES[-5:], Y[-5:])
        .job
    )


@pytest.mark.parametrize(
    "jit", ["1"] if IS_JAX else ["0", pytest.param("1", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.usefixtures("jit", "smooth_relu")
def test_loss_and_updates_equal_the_reference(capsys):
    actual, expected = ([make_pairwise_job(0, 11), make_pairwise_job(1, 21)] for _ in range(2))
    histories = trainer.train_jobs(actual)
    ((_, _, fold_count, _),) = trainer._programs
    assert fold_count == 1 + get_device().fuses_folds and "slower" not in capsys.readouterr().err
    for job, reference, history in zip(actual, expected, histories, strict=True):
        assert_same_training(job, reference, [history, training.train(reference, IS_JAX)])
        *_, centre = (v for v in job.model.class_loss_variables if v.shape == (4,))
        assert np.abs(centre.numpy() - 0.5).max() > 1e-4


def test_edit_takes_effect_and_an_unchanged_loss_reuses_its_program(monkeypatch):
    def fit(model):
        return model.set_params(epochs=2, random_state=0).fit(TABLE, Y).history_

    monkeypatch.setattr(trainer, "_programs", {})
    expected = fit(Slicer(2, zeta=1.0))
    assert fit(ScaledSlicer(2))["val_class_loss"] != pytest.approx(expected["val_lssvm"], rel=0.1)
    monkeypatch.setitem(SETTINGS, "scale", 10.0)
    actual = fit(ScaledSlicer(2))
    for name, values in expected.items():
        assert actual[name.replace("lssvm", "class_loss")] == pytest.approx(values, rel=1e-4)
    program_count = len(trainer._programs)
    assert fit(ScaledSlicer(2)) == actual and len(trainer._programs) == program_count


def test_signature_changes_with_anything_that_the_loss_reads(monkeypatch):
    def describe(**settings):
        model = ScaledSlicer(2, **settings).prepare_fit(TABLE, Y).job.model
        return describe_class_loss(model, [8])

    signatures = [describe(), describe(scale=1.000001)]
    assert describe(zeta=5, random_state=3) == signatures[0]
    monkeypatch.setitem(SETTINGS, "offsets", np.float32(np.arange(200) == 100))
    signatures.append(describe())
    monkeypatch.setattr(ScaledSlicer, "compute_class_errors", lambda self, y, s, z: s[:, 0])
    signatures.append(describe())
    # The same value, with another gradient.
    stopped = lambda self, y, s, z: ops.stop_gradient(s[:, 0])  # noqa: E731
    monkeypatch.setattr(ScaledSlicer, "compute_class_errors", stopped)
    assert len({*signatures, describe()}) == 5


@pytest.mark.skipif(IS_JAX, reason="this does not depend on the backend")
@pytest.mark.parametrize("location", ["global", "first use"])
def test_variable_trains_and_restarts_in_each_fit(location):
    holder = {"global": keras.Variable(np.zeros(2, "float32"))}

    class Centred(Slicer):
        def compute_class_errors(self, signs, scores, codes):
            if location not in holder:
                holder[location] = keras.Variable(np.zeros(2, "float32"))
            return ops.sum(ops.square(codes - signs * holder[location]), axis=1)

    values = []
    for _ in range(2):
        Centred(2, epochs=1, random_state=0).fit(TABLE, Y)
        values.append(holder[location].numpy())
    assert values[0].all() and (values[0] == values[1]).all()


@pytest.mark.skipif(IS_JAX, reason="this does not depend on the backend")
def test_loss_with_weights_survives_pickling_and_workers():
    model = PairwiseSlicer(2, epochs=1, random_state=0).fit(TABLE, Y)
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.transform(TABLE) == model.transform(TABLE)).all()
    assert (copy.centre_.numpy() == model.centre_.numpy()).all()
    features = {scale: ScaledSlicer(2, epochs=1, scale=scale) for scale in (1.0, 9.0)}
    first, second, *_ = compare_features(features, TABLE, Y, folds=2, repeats=1, n_jobs=1).results
    assert not np.allclose(first["codes"], second["codes"])


def test_closed_form_estimator_rejects_a_custom_loss():
    mine = type("Mine", (ImprovedSlicer,), {"compute_class_errors": lambda *_: 0})
    with pytest.raises(InputError, match="in closed form"):
        mine().fit(IMAGES, Y)
