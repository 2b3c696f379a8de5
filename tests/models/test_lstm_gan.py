import jax
import numpy as np
import pytest

from jaxcap.devices import Devices
from jaxcap.objectives import adversarial
from jaxcap.training.step import Resident, Step, with_resident
from tests.toys import toy_batches, toy_features, toy_system


def test_the_adversarial_loss_alone_reaches_the_generator_through_the_word_weights():
    system, weights, captions = toy_system("lstm_gan")
    batch = toy_batches(system, captions)[0]._replace(features=toy_features(system))

    def loss(weights):
        game = {"sharpness": 10.0, "adversarial_weight": 1.0, "likelihood_weight": 0.0}
        return adversarial.generator_loss(system.skeleton(weights), batch, **game)[0]

    gradients = jax.device_get(jax.jit(jax.grad(loss))(weights))
    for name in ("output/kernel", "decoder/recurrent/kernel", "frames/kernel"):
        assert np.abs(gradients[name]).max() > 1e-7
    # The start token is looked up; no generated word may move the table.
    assert np.flatnonzero(np.abs(gradients["table"]).sum(1)).tolist() == [1]


def test_the_discriminator_learns_to_tell_a_fitting_caption_from_another_clips():
    rate = "model.discriminator.optimizer.learning_rate=0.01"
    system, weights, captions = toy_system("lstm_gan", rate)
    devices, stage = Devices(), system.stages()[1]
    step, batches = Step(system.skeleton, stage, 500, devices), toy_batches(system, captions)
    resident = devices.replicate(Resident(toy_features(system)))
    state = step.initial(devices.replicate(jax.tree.map(np.array, weights)))
    for index in range(500):
        state, _ = step(state, batches[index], resident)

    @jax.jit
    def outputs(weights, batch):
        return stage.assessment.outputs(system.skeleton(weights), with_resident(batch, resident))

    scores = stage.assessment.summarize(jax.device_get(outputs(state.weights, batches[500])))
    assert min(scores.values()) > 0.85, scores
    for name, value in weights.items():
        assert np.array_equal(state.weights[name], value) != name.startswith("discriminator/")


@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_words_after_the_end_do_not_reach_the_discriminator(pooling):
    system, weights, _ = toy_system("lstm_gan", f"model.discriminator.pooling={pooling}")
    read = jax.jit(lambda text: system.skeleton(weights).discriminator.read(text))
    words = np.random.default_rng(0).normal(size=(1, 1, 7, 16)).astype(np.float32)
    mask = np.arange(7)[None, None] < 3
    short = read(adversarial.Text(words[:, :, :3], mask[..., :3]))
    np.testing.assert_allclose(read(adversarial.Text(words, mask)), short, atol=1e-5)
