"""`plan --format transformers` gives maps that transformers loads and runs."""

import json
import subprocess

import pytest
import torch
import transformers
from shard_lint import check
from shard_lint._describe import main
from shard_lint._program import find
from tiny import PIXELS, TOKENS, WIDTHS, config, llama, saved

VISION = {"image_size": 32, "patch_size": 16}
SEQUENCES = TOKENS | {"decoder_input_ids": TOKENS["input_ids"]}
TOWERED = {
    "text_config": config("llama"),
    "vision_config": config("clip_vision_model", **VISION),
    "image_token_index": 100,
}
DEPTHS = {
    "backbone_out_indices": [0, 1, 3, 5],
    "neck_hidden_sizes": [8, 8, 8, 8],
    "fusion_hidden_size": 8,
}
# Each has names, ties or joins that its checkpoint does not show.
MODELS = {
    "GPTJForCausalLM": (config("gptj", rotary_dim=8), TOKENS),
    "GPT2LMHeadModel": (config("gpt2"), TOKENS),
    "ElectraForMaskedLM": (config("electra", embedding_size=32), TOKENS),
    "ViTForImageClassification": (config("vit", **VISION), PIXELS),
    "DPTForDepthEstimation": (config("dpt", **VISION, **DEPTHS), PIXELS),
    "BartForConditionalGeneration": (
        config("bart", decoder_layers=3, encoder_ffn_dim=64, decoder_ffn_dim=64),
        SEQUENCES,
    ),
    "T5ForConditionalGeneration": (config("t5", d_ff=64, d_kv=16), SEQUENCES),
    "LlavaForConditionalGeneration": (
        transformers.LlavaConfig(**TOWERED),
        PIXELS | {"input_ids": torch.tensor([[3, 100, 100, 100, 100, 5]])},
    ),
}


def run(model, *flags, **options):
    command = [find(), "plan", str(model), "--format=transformers", *flags]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, **options
    )


def plan(model, *flags, **options):
    done = run(model, *flags, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def described(folder):
    """The description that the program would ask for. Making it here saves an import of transformers."""
    main([str(folder), "--output", str(folder / "described.json")])
    return folder / "described.json"


@pytest.fixture(scope="module", params=MODELS)
def case(request, tmp_path_factory):
    settings, inputs = MODELS[request.param]
    model = getattr(transformers, request.param)(settings).eval()
    return model, inputs, described(saved(model, tmp_path_factory.mktemp("model")))


@pytest.mark.parametrize("count", [2, 4])
def test_a_map_uses_the_gpus_and_cuts_no_join(case, count):
    model, inputs, description = case
    device_map = plan(description, f"--gpus={count}x1GiB")
    assert len(set(device_map.values())) > count // 2
    assert check(model, device_map, inputs) == []


def test_a_map_loads_and_leaves_the_outputs_as_they_were(case, tmp_path):
    model, inputs, description = case
    size = sum(it.nbytes for it in model.parameters())
    device_map = plan(description, f"--max-memory=cpu={size * 9 // 10}B,disk=1GB")
    assert set(device_map.values()) == {"cpu", "disk"}
    loaded = type(model).from_pretrained(
        description.parent, device_map=device_map, offload_folder=tmp_path
    )
    with torch.no_grad():
        assert torch.equal(loaded(**inputs)[0], model(**inputs)[0])


def test_the_options_of_a_plan_hold_for_a_description(tmp_path):
    description = described(saved(llama(), tmp_path))
    by_layers = plan(description, "--gpus=2x1GiB", "--layers=0=0-4,1=5")
    assert [by_layers[f"model.layers.{at}"] for at in (4, 5)] == [0, 1]

    (tmp_path / "pins.json").write_text('{"lm_head": 0, "model.rotary_emb": 0}')
    pins = f"--device-map={tmp_path / 'pins.json'}"
    assert plan(description, "--gpus=2x1GiB", pins)["lm_head"] == 0

    def largest(*flags):
        done = run(
            description, "--gpus=2x8MiB", "--length=8", "--largest=batch", *flags
        )
        return int(done.stderr.split("at length 8: ")[1].split()[0])

    assert 0 < largest("--lora-rank=2") < largest()
    tight = ["--gpus=2x2MiB", "--length=2"]
    assert run(description, *tight, "--train").returncode == 1
    assert run(description, *tight, "--lora-rank=2").returncode == 0


def test_a_folder_is_planned_for_a_class_and_a_type_and_no_code_near_it_runs(
    tmp_path, monkeypatch
):
    config("llama").save_pretrained(tmp_path)
    for name in ("transformers", "torch", "json", "shard_lint_describer"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.setenv("PYTHONPATH", ":")
    # The weights take 1 MiB in f32.
    flags = ["--class=LlamaForSequenceClassification", "--dtype=bf16", "--gpus=700KiB"]
    device_map = plan(".", *flags, cwd=tmp_path)
    assert "score" in device_map and "lm_head" not in device_map


def test_a_models_own_code_runs_only_if_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "cache"))
    (tmp_path / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaModel\n"
        "class OwnConfig(LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(LlamaModel):\n    config_class = OwnConfig\n"
    )
    code = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    settings = {"model_type": "own", "architectures": ["OwnModel"], "auto_map": code}
    settings |= WIDTHS | {"num_hidden_layers": 2, "vocab_size": 64}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    refused = run(tmp_path, "--gpus=2x1GiB")
    assert refused.returncode == 2 and "--trust-remote-code" in refused.stderr
    assert not list(tmp_path.glob("cache/**/own.py"))
    assert plan(tmp_path, "--gpus=2x1GiB", "--trust-remote-code")["layers.1"] == 1
