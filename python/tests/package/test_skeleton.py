"""A skeleton is the model that `from_pretrained` gives, and the command describes it."""

import json

import diffusers
import peft
import pytest
import tiny
import torch
import transformers
from shard_lint._describe import main
from shard_lint._errors import PlanError
from shard_lint._skeleton import skeleton
from transformers import AutoModel, AutoModelForCausalLM


def assert_as_loaded(cls, folder, **options):
    empty = skeleton(cls, folder, **options)
    loaded = cls.from_pretrained(str(folder), **options)
    assert all(it.is_meta for it in empty.parameters())
    assert type(empty) is type(loaded)
    assert tiny.units(empty, train=False) == tiny.units(loaded, train=False)
    assert tiny.size(empty) == tiny.true_size(loaded)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (transformers.BertForMaskedLM, {}),
        (transformers.AutoModelForMaskedLM, {"dtype": "auto"}),
        (transformers.AutoModelForMaskedLM, {"dtype": "float32"}),
        (transformers.AutoModelForSequenceClassification, {"num_labels": 7}),
        (transformers.BertModel, {"add_pooling_layer": False}),
        (AutoModel, {"add_pooling_layer": False, "low_cpu_mem_usage": True}),
    ],
)
def test_the_class_and_the_options_decide_the_model(tmp_path, cls, options):
    model = transformers.BertForMaskedLM(tiny.config("bert")).to(torch.bfloat16)
    assert_as_loaded(cls, tiny.saved(model, tmp_path), **options)


@pytest.mark.parametrize("shard", ["1GB", "100KB"])
def test_a_config_with_no_dtype_takes_that_of_the_weights(tmp_path, shard):
    folder = tmp_path / "text"
    tiny.saved(tiny.llama().half(), folder, variant="fp16", max_shard_size=shard)
    edit_config(folder, dtype=None)
    assert_as_loaded(AutoModelForCausalLM, tmp_path, subfolder="text", variant="fp16")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_modules_that_are_kept_in_float32(tmp_path, dtype):
    tiny.saved(transformers.T5Model(tiny.config("t5")), tmp_path)
    assert_as_loaded(AutoModel, tmp_path, dtype=dtype)


def test_the_language_model_of_a_checkpoint_that_also_has_a_tower(tmp_path):
    transformers.Qwen3_5Config().save_pretrained(tmp_path)
    assert (
        type(skeleton(AutoModelForCausalLM, tmp_path)).__name__ == "Qwen3_5ForCausalLM"
    )


def test_a_kind_of_attention_that_is_not_installed_is_no_obstacle(tmp_path):
    tiny.config("llama").save_pretrained(tmp_path)
    model = skeleton(AutoModel, tmp_path, attn_implementation="flash_attention_2")
    assert model.config._attn_implementation == "sdpa"


def test_an_adapter_brings_its_base_model(tmp_path):
    base = AutoModelForCausalLM.from_pretrained(
        tiny.saved(tiny.llama(), tmp_path / "base")
    )
    lora = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"])
    adapter = tiny.saved(peft.get_peft_model(base, lora), tmp_path / "adapter")
    assert_as_loaded(AutoModelForCausalLM, adapter)
    assert "lm_head" in tiny.units(skeleton(None, adapter))


@pytest.mark.parametrize("cls", [diffusers.AutoModel, diffusers.AutoencoderKL])
@pytest.mark.parametrize("options", [{}, {"torch_dtype": torch.bfloat16}])
def test_a_model_of_diffusers(tmp_path, cls, options):
    tiny.saved(diffusers.AutoencoderKL(block_out_channels=[32]), tmp_path / "vae")
    assert_as_loaded(cls, tmp_path, subfolder="vae", **options)


def test_a_text_encoder_has_the_class_that_its_pipeline_names(tmp_path):
    tiny.config("t5").save_pretrained(tmp_path / "text")
    index = {"text": ["transformers", "T5EncoderModel"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    model = skeleton(diffusers.AutoModel, tmp_path, subfolder="text")
    assert type(model) is transformers.T5EncoderModel


OWN_CODE = """
import torch, transformers

class OwnConfig(transformers.PretrainedConfig):
    model_type = "own"

class OwnModel(transformers.PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.own = torch.nn.Linear(int(torch.tensor(2).item()), 2)
        self.post_init()
"""


def described(folder, *flags):
    main([str(folder), *flags, "--output", str(folder / "out.json")])
    return json.loads((folder / "out.json").read_text())


def refusal(capsys, folder, *flags):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="2"):
        described(folder, *flags)
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_a_models_own_code_runs_only_if_it_is_trusted(tmp_path, capsys, monkeypatch):
    modules = str(tmp_path / "modules")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", modules)
    (tmp_path / "own.py").write_text(OWN_CODE)
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    config = {"model_type": "own", "architectures": ["OwnModel"], "auto_map": auto_map}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "--trust-remote-code" in refusal(capsys, tmp_path)
    with pytest.raises(PlanError, match="trust_remote_code=True"):
        skeleton(AutoModel, tmp_path)
    assert not list(tmp_path.glob("modules/**/own.py"))
    assert described(tmp_path, "--trust-remote-code")["units"][0]["name"] == "own"


def test_a_model_that_is_also_built_in_needs_no_trust(tmp_path):
    auto_map = {"AutoConfig": "gone.Config", "AutoModelForCausalLM": "gone.Model"}
    tiny.saved(tiny.llama(), tmp_path)
    edit_config(tmp_path, auto_map=auto_map)
    assert described(tmp_path)["python"]["class"] == "LlamaForCausalLM"
    assert type(skeleton(AutoModelForCausalLM, tmp_path)).__name__ == "LlamaForCausalLM"


def test_the_command_takes_a_class_and_a_dtype(tmp_path):
    tiny.saved(tiny.llama(), tmp_path)
    found = described(
        tmp_path, "--class=AutoModelForTokenClassification", "--dtype=f16"
    )
    assert found["config"]["architectures"] == ["LlamaForTokenClassification"]
    assert (found["units"][-1]["name"], found["element_bytes"]) == ("score", 2)
    assert found["python"]["file"].endswith("modeling_llama.py")


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"num_hidden_layers": 3}, "that will not be loaded"),
        ({"num_hidden_layers": 12}, "holds only 52%"),
        ({"vocab_size": 99}, "[128, 64] in the checkpoint and [99, 64] by the config"),
    ],
)
def test_a_checkpoint_that_is_not_its_configs_model_has_a_note(tmp_path, changes, note):
    assert described(tiny.saved(tiny.llama(), tmp_path))["python"]["notes"] == []
    edit_config(tmp_path, **changes)
    (found,) = described(tmp_path)["python"]["notes"]
    assert note in found


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", "{", "is not valid JSON"),
        ("config.json", "[]", "does not hold a JSON object"),
        ("config.json", '{"model_type": "llama"}', "--class"),
        ("config.json", '{"architectures": ["Nothing"]}', "has no class `Nothing`"),
        ("config.json", '{"_class_name": "Nothing"}', "has no model `Nothing`"),
        (
            "config.json",
            '{"_class_name": "AutoencoderKL", "in_channels": null}',
            "may lack a setting",
        ),
        ("model.safetensors", "version https://git-lfs", "Git LFS"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, capsys, file, text, message):
    tiny.saved(tiny.llama(), tmp_path)
    (tmp_path / file).write_text(text)
    assert message in refusal(capsys, tmp_path)


def test_what_is_no_model_is_refused_in_one_line(tmp_path, capsys):
    assert "has no config.json" in refusal(capsys, tmp_path)
    assert "neither a folder nor a Hub id" in refusal(capsys, tmp_path / "absent")
    (tmp_path / "model_index.json").write_text("{}")
    assert "is a diffusers pipeline" in refusal(capsys, tmp_path)
