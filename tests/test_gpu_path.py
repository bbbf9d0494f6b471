"""What goes wrong only on a GPU, as far as a CPU can show it."""

import json
import shutil

import pytest
import torch

import pairsight
from pairsight.backbones.weights import find_weights, load_transformers_model
from pairsight.training.optimisation import build_optimiser


@pytest.mark.parametrize("name", ["dinov2", "dual-siglip2", "clip", "gpt2"])
def test_no_layer_is_swapped_for_a_kernel_from_the_hub(models, name, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    # With this flag, the first `train()` after a move to CUDA downloads native code.
    assert not load_transformers_model(find_weights(models[name]), for_images=True).use_kernels


@pytest.mark.parametrize("attention", ["flash_attention_2", "kernels-community/flash-attn2"])
def test_a_models_config_cannot_ask_for_a_kernel_from_the_hub(models, attention, tmp_path):
    path = shutil.copytree(models["clip"], tmp_path / "clip") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attn_implementation": attention}))
    config = load_transformers_model(find_weights(str(path.parent))).config
    assert config.vision_config._attn_implementation == "sdpa"
    assert config.text_config._attn_implementation == "sdpa"


@pytest.fixture
def weights_after(trained):
    """Returns the weights after some steps, each of which lists its parameters' gradients."""
    model = trained()

    def run(optimiser_name, steps):
        network = pairsight.load(model.folder.path, device="cpu").network
        settings = model.recipe.training.model_copy(update={"optimiser": optimiser_name})
        optimiser, scaler = build_optimiser(network, settings), torch.amp.GradScaler("cpu")
        parameters = optimiser.param_groups[0]["params"][:2]
        for gradients in steps:
            optimiser.zero_grad()
            loss = sum(p.sum() * value for p, value in zip(parameters, gradients, strict=False))
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
        return [parameter.detach() for parameter in parameters]

    return run


@pytest.fixture
def unwritten_memory_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("unwritten_memory_is_nan")
@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_a_first_step_that_overflows_in_fp16_leaves_no_trace(weights_after, name):
    sound = [(1.0, -2.0), (3.0, 1.0)]
    skipped = weights_after(name, [(torch.inf, 1.0), *sound])
    torch.testing.assert_close(skipped, weights_after(name, sound), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_a_parameter_may_get_its_first_gradient_late(weights_after, name):
    _, late = weights_after(name, [(1.0,), (1.0, -2.0)])
    torch.testing.assert_close(late, weights_after(name, [(1.0, -2.0)])[1], rtol=0, atol=0)
