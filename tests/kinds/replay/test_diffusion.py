import numpy as np
import pytest

from kprof.errors import KprofError
from kprof.kinds.replay import diffusion
from tests.steps import task_of
from tests.tiny_models import save_denoiser


def profile(folder, device="cpu", **settings):
    written = {"model": str(folder), "steps": 3, "replays": 2, "warmup": 0, **settings}
    task = task_of("diffusion", device, folder, **written)
    assert not [name for name in task.manifests[0].files if name.startswith("vae")]
    return diffusion.profile(task)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_every_evaluation_block_and_solver_update_is_labelled_in_both_phases(tmp_path, device):
    if device != "cpu":
        pytest.importorskip("diffusers")  # A machine with a card may have only torch.
    found = profile(save_denoiser(tmp_path), device)
    assert (found.facts.evaluations, found.facts.unlabelled, found.warnings) == (3, None, [])
    assert found.facts.agreement.identical
    for phase in ("eager", "replay"):
        kinds = {span.stage: span.layer_kind for span in found.spans if span.phase == phase}
        tops = {stage.partition(".")[0] for stage in kinds} - {"(remainder)", "other"}
        assert tops == {f"{name}{i}" for name in ("eval", "solver") for i in range(3)}
        assert kinds["eval2.down_blocks.0.attentions.0.to_q"] == "attention"
        assert kinds["eval2.down_blocks.0.resnets.0.conv1"] == "conv"
        assert kinds["eval2.down_blocks.0.resnets.0"] == "other"
        assert kinds["solver1"] == "solver"


def test_the_loop_is_second_order_dpm_solver_plus_plus_on_the_models_schedule(tmp_path):
    import diffusers
    import torch

    folder = save_denoiser(tmp_path)
    unet = diffusers.UNet2DModel.from_pretrained(folder / "unet", low_cpu_mem_usage=False)
    solver = diffusers.DPMSolverMultistepScheduler(
        beta_end=0.015, algorithm_type="dpmsolver++", solver_order=2
    )
    solver.set_timesteps(11)
    expected = noise = torch.randn(2, 3, 8, 8)
    sampler = diffusion.SamplingLoop(
        unet, diffusion.read_json(folder / "scheduler/scheduler_config.json"), 11
    )
    with torch.no_grad():
        for timestep in solver.timesteps:
            expected = solver.step(unet(expected, timestep).sample, timestep, expected).prev_sample
        for _ in range(2):
            torch.testing.assert_close(sampler(sample=noise), expected)


def test_a_conditional_model_runs_on_placeholders_and_says_so_or_on_saved_inputs(tmp_path):
    folder = save_denoiser(tmp_path, conditional=True)
    assert [warning.code for warning in profile(folder, steps=1).warnings] == ["made_up"]
    np.savez(tmp_path / "in.npz", sample=np.ones((2, 4, 4, 4)), encoder_hidden_states=np.ones((2, 5, 8)))
    found = profile(folder, steps=1, input="in.npz")
    assert (found.warnings, found.facts.agreement.identical) == ([], True)
    assert next(op.shapes for op in found.ops if op.stage == "eval0.conv_in").startswith("2x4x4x4")
    with pytest.raises(KprofError, match="has a batch of 2, and `batch` is 3"):
        profile(folder, input="in.npz", batch=3)


def test_an_inpainting_model_with_sdxls_extra_conditions_runs(tmp_path):
    extra = {"addition_time_embed_dim": 4, "projection_class_embeddings_input_dim": 32}
    folder = save_denoiser(tmp_path, True, in_channels=9, addition_embed_type="text_time", **extra)
    found = profile(folder, steps=2)
    assert found.facts.agreement.identical
    assert next(op.shapes for op in found.ops if op.stage == "eval1.conv_in").startswith("1x9x8x8")


def test_a_language_model_is_refused(tiny):
    with pytest.raises(KprofError, match=r"has no weights \(none of diffusion_pytorch_model"):
        profile(tiny("llama"))
