"""The units, order and sizes that the planner is given."""

import json

import accelerate
import peft
import pytest
import tiny
import torch
import transformers
from shard_lint._describe import describe
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(8), nn.Linear(8, 8)

    def forward(self, x):
        return x + self.linear(self.norm(x))


class Backwards(nn.Module):
    """Declares its parts in the opposite order to their use."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 8)
        self.mixers = nn.ModuleList(Block() for _ in range(2))
        self.attentions = nn.ModuleList(Block() for _ in range(2))
        self.drop = nn.Dropout()
        self.positions = nn.Embedding(4, 8)
        self.embed = nn.Embedding(4, 8)
        self.register_buffer("scale", torch.ones(1), persistent=False)

    def start(self, ids):
        assert self.head.weight.dtype == torch.float32
        for mixer in self.mixers:
            mixer.train(self.training)
        return self.drop(self.embed(ids) + self.positions.weight)

    def forward(self, ids):
        x = self.start(ids)
        for index in range(len(self.mixers)):
            x = self.mixers[index](self.attentions[index](x))
        return self.head(x) * self.scale


def test_units_are_in_the_order_in_which_they_run():
    assert list(tiny.units(Backwards())) == [
        "scale",
        "embed",
        "positions",
        "drop",
        "attentions.0",
        "mixers.0",
        "attentions.1",
        "mixers.1",
        "head",
    ]


def test_what_a_parent_reads_is_resident_and_what_is_weightless_is_glued():
    units = tiny.units(Backwards())
    assert [name for name, it in units.items() if it["resident"]] == [
        "scale",
        "positions",
    ]
    assert [name for name, it in units.items() if it["glued"]] == ["drop"]
    assert units["scale"]["tensors"][0]["kind"] == "buffer"
    assert units["mixers.1"]["stack"] == ["mixers", 1]


def test_a_model_with_no_source_keeps_its_declared_order():
    made = type("Made", (nn.Module,), {"forward": eval("lambda self, x: self.a(x)")})()
    made.b, made.a = nn.Linear(2, 2), nn.Linear(2, 2)
    assert list(tiny.units(made)) == ["b", "a"]


def test_a_model_with_no_children_is_one_unit():
    assert list(tiny.units(nn.Linear(2, 2))) == [""]


def test_a_tower_comes_before_its_language_model():
    config = transformers.LlavaConfig(
        text_config=tiny.config("llama"), vision_config=tiny.config("clip_vision_model")
    )
    model = tiny.on_meta(transformers.LlavaForConditionalGeneration, config)
    parts = [name.removeprefix("model.").split(".")[0] for name in tiny.units(model)]
    assert list(dict.fromkeys(parts)) == [
        "vision_tower",
        "multi_modal_projector",
        "language_model",
        "lm_head",
    ]


@pytest.mark.parametrize("kind", ["dpt", "swin", "bart", "gptj", "albert", "mixtral"])
def test_each_tensor_and_each_leaf_is_in_exactly_one_unit(kind):
    config = transformers.AutoConfig.for_model(kind)
    model = tiny.on_meta(transformers.AutoModel.from_config, config)
    modules = model.named_modules(remove_duplicate=False)
    names = [name for name, it in modules if not list(it.children())]
    names += dict(model.named_parameters(remove_duplicate=False))
    names += dict(model.named_buffers(remove_duplicate=False))
    units = tiny.units(model)
    for name in names:
        assert sum(f"{name}.".startswith(f"{it}.") for it in units) == 1, name
    assert tiny.size(model) == tiny.true_size(model)


def test_layers_that_no_list_names_stay_whole_and_stages_do_not():
    dpt = tiny.on_meta(transformers.DPTForDepthEstimation, transformers.DPTConfig())
    assert {"dpt.encoder.layer.3", "neck.fusion_stage.layers.1"} < set(tiny.units(dpt))

    swin = tiny.on_meta(transformers.SwinModel, transformers.SwinConfig())
    for module in swin.modules():
        module._no_split_modules = None
    assert "encoder.layers.2.blocks.5" in tiny.units(swin)


def test_a_listed_class_stays_whole_though_only_an_inner_model_lists_it():
    outer = nn.Sequential(Backwards(), nn.Sequential(Backwards()))
    assert "0.head" in tiny.units(outer)
    outer[1]._no_split_modules = ["Backwards"]
    assert "0" in tiny.units(outer)


@pytest.mark.parametrize(
    "empty", [lambda: torch.device("meta"), accelerate.init_empty_weights]
)
def test_a_three_way_tie_has_one_key_however_the_model_was_emptied(empty):
    with empty():
        model = transformers.T5ForConditionalGeneration(tiny.config("t5"))
    units = tiny.units(model)
    holders = ["shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head"]
    assert {units[it]["tensors"][0]["key"] for it in holders} == {"shared.weight"}


def test_a_shared_module_is_a_unit_under_each_name():
    block = Block()
    units = tiny.units(nn.ModuleList([block, block]))
    assert units["0"]["tensors"] == units["1"]["tensors"] != []


def test_a_config_with_infinity_gives_valid_json():
    text = json.dumps(describe(tiny.llama(limit=float("inf"))), allow_nan=False)
    assert json.loads(text)["config"]["limit"] is None


def test_another_dtype_changes_the_weights_and_not_the_buffers():
    model = tiny.on_meta(tiny.llama)
    buffers = sum(it.nbytes for it in model.buffers())
    assert tiny.size(model, dtype="bfloat16") == 2 * model.num_parameters() + buffers
    assert describe(model, dtype=torch.bfloat16)["element_bytes"] == 2


def test_only_adapters_are_trainable():
    model = peft.get_peft_model(
        tiny.llama(), peft.LoraConfig(target_modules=["q_proj"])
    )
    kinds = {key: it["kind"] for key, it in tiny.tensors(model).items()}
    trainable = [key for key, kind in kinds.items() if kind == "trainable"]
    assert len(trainable) == 12 and all("lora_" in key for key in trainable)
    assert "base_model.model.model.layers.0" in tiny.units(model)
    assert describe(model)["python"]["models"][0]["class"] == "LlamaForCausalLM"


UP, HEAD = "model.layers.0.mlp.up_proj.weight", "lm_head.weight"
FLOATS = 128 * 64 * 4
NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True}
FP8 = {"quant_method": "fp8", "weight_block_size": [32, 32]}


# The layer has 128 rows of 64. The sums are the tensors that each format stores.
@pytest.mark.parametrize(
    ("quantization", "packed"),
    [
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, 8192 + 128 * 4),
        (NF4, 4096 + 128 * 4 + 64),
        (NF4 | {"bnb_4bit_use_double_quant": True}, 4096 + 128 + 4 + 1024 + 64),
        ({"quant_method": "gptq", "bits": 4, "group_size": 32}, 4096 + 512 + 128 + 256),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 8192 + 256 + 128 + 256),
        ({"quant_method": "awq", "bits": 4, "group_size": 32}, 4096 + 512 + 128),
        (FP8, 8192 + 8 * 4),
    ],
)
def test_a_quantization_packs_the_layers_and_not_the_head(quantization, packed):
    model = tiny.on_meta(tiny.llama, quantization_config=quantization)
    tensors = tiny.tensors(model, keep_quantized=True)
    assert (tensors[UP]["bytes"], tensors[UP]["shape"]) == (packed, [128, 64])
    assert tensors[HEAD]["bytes"] == FLOATS
    assert describe(model, keep_quantized=True)["python"]["notes"] == []


@pytest.mark.parametrize("skipped", ["up_proj", "model.layers.0", "model.layers.*.mlp"])
def test_a_list_of_skipped_modules_replaces_the_default(skipped):
    given = NF4 | {"llm_int8_skip_modules": [skipped]}
    tensors = tiny.tensors(tiny.on_meta(tiny.llama), quantization_config=given)
    assert tensors[UP]["bytes"] == FLOATS > tensors[HEAD]["bytes"]
    assert tensors["model.layers.1.self_attn.q_proj.weight"]["bytes"] < 4096


def test_a_transposed_layer_has_a_scale_for_each_output():
    model = tiny.on_meta(transformers.GPT2Model, tiny.config("gpt2"))
    tensors = tiny.tensors(model, quantization_config={"load_in_8bit": True})
    assert tensors["h.0.attn.c_attn.weight"]["bytes"] == 64 * 192 + 192 * 4


def test_adapters_are_not_quantized_with_their_layers():
    model = peft.get_peft_model(
        tiny.llama(), peft.LoraConfig(target_modules=["up_proj"])
    )
    tensors = tiny.tensors(model, quantization_config=NF4)
    layer = "base_model.model.model.layers.0.mlp.up_proj"
    assert tensors[f"{layer}.base_layer.weight"]["bytes"] == 4672
    assert tensors[f"{layer}.lora_A.default.weight"]["bytes"] == 8 * 64 * 4


def test_mxfp4_packs_only_the_experts():
    config = tiny.config("gpt_oss", num_local_experts=4)
    config.quantization_config = {"quant_method": "mxfp4"}
    model = tiny.on_meta(transformers.GptOssForCausalLM, config)
    packed, expanded = (tiny.tensors(model, keep_quantized=it) for it in (True, False))
    changed = {key.split(".", 3)[3] for key in packed if packed[key] != expanded[key]}
    assert changed == {"mlp.experts.gate_up_proj", "mlp.experts.down_proj"}
    down = packed["model.layers.0.mlp.experts.down_proj"]
    assert down["bytes"] == 4 * 128 * 64 * 17 // 32


@pytest.mark.parametrize(
    ("quantization", "note"),
    [
        (FP8, "keep_quantized"),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"a": {"weights": {"num_bits": 4, "group_size": 32}}},
            },
            "transformers expands",
        ),
        ({"quant_method": "unheard-of"}, "counted unpacked"),
    ],
)
def test_what_is_counted_in_floats_has_a_note(quantization, note):
    model = tiny.on_meta(tiny.llama, quantization_config=quantization)
    assert tiny.tensors(model)[UP]["bytes"] >= FLOATS
    assert note in describe(model)["python"]["notes"][0]


def test_another_method_is_estimated_from_its_bits():
    given = {"quant_method": "quanto", "weights": "int4"}
    model = tiny.on_meta(tiny.llama, quantization_config=given)
    assert 4096 < tiny.tensors(model)[UP]["bytes"] < 8192
    assert "estimated from its 4 bits" in describe(model)["python"]["notes"][0]


def test_a_model_that_is_loaded_packed_counts_what_it_holds():
    model = tiny.llama(quantization_config={"quant_method": "gptq", "bits": 4})
    packed = model.model.layers[0].mlp.up_proj = nn.Module()
    packed.register_buffer("qweight", torch.zeros(8, 128, dtype=torch.int32))
    model.hf_quantizer = object()
    assert tiny.size(model) == tiny.true_size(model)
    assert tiny.tensors(model)[UP.replace(".weight", ".qweight")]["kind"] == "weight"
    assert tiny.units(model)["model.layers.0"]["resident"]
