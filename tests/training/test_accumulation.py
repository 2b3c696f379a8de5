import jax
import numpy as np
import pytest

from jaxcap.data.batches import Batches, Layout
from jaxcap.training.step import Resident, accumulated, with_resident
from tests.toys import toy_features, toy_system


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("transformer", "captioner"),
        ("s2vt", "self_critical"),
        ("mrnet", "tagger"),
        ("mrnet", "captioner"),
        ("lstm_gan", "discriminator"),
        ("lstm_gan", "adversarial"),
    ],
)
def test_three_passes_give_the_gradient_and_figures_of_the_whole_batch(model, name):
    system, weights, captions = toy_system(model, "train.self_critical.epochs=1")
    (stage,) = (stage for stage in system.stages() if stage.name == name)
    labels = stage.labels and stage.labels(system.build(None), captions.by_item())
    resident = Resident(toy_features(system), stage.tables and stage.tables(captions))

    def results(passes):
        layout = Layout(7, 1, 6, passes, by_item=stage.by_item, paired=stage.paired)

        @jax.jit
        def run(weights, batch, resident):
            def loss(weights, part):
                model = system.skeleton(weights)
                return stage.updates[0].objective(model, with_resident(part, resident))

            gradient = jax.value_and_grad(loss, has_aux=True)
            return accumulated(lambda part: gradient(weights, part), batch, passes, 1)

        return jax.tree.leaves(run(weights, Batches(captions, layout, labels)[1], resident))

    for whole, summed in zip(results(1), results(3), strict=True):
        np.testing.assert_allclose(summed, whole, rtol=1e-4, atol=2e-6)
