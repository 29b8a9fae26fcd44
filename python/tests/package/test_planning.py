"""`device_map` and `from_pretrained`. They run the program, which SHARD_LINT names."""

import logging
import pickle
import types

import diffusers
import peft
import pytest
import tiny
import torch
import transformers
from accelerate.utils import check_device_map, find_tied_parameters
from shard_lint import _budgets
from shard_lint._errors import DoesNotFit, PlanError
from shard_lint._loading import from_pretrained
from shard_lint._planning import device_map
from shard_lint._skeleton import skeleton
from transformers import AutoModelForCausalLM
from transformers.integrations.accelerate import expand_device_map

GIB = 1 << 30
TWO = {0: "24GiB", 1: "24GiB"}
NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True}


@pytest.fixture(scope="module")
def llama():
    """Llama 2 7B, which takes 12.55 GiB."""
    build = AutoModelForCausalLM.from_config
    return tiny.on_meta(build, transformers.LlamaConfig(), dtype=torch.bfloat16)


def with_gpus(monkeypatch, *cards, host=64 * GIB):
    """Stands in for the machine. Each card is a name, and its free bytes or an error."""

    def memory(gpu):
        if isinstance(free := cards[gpu][1], Exception):
            raise free
        return free, 24 * GIB

    gpus = types.SimpleNamespace(
        device_count=lambda: len(cards),
        get_device_name=lambda gpu: cards[gpu][0],
        mem_get_info=memory,
        memory_reserved=lambda gpu: 0,
        memory_allocated=lambda gpu: 0,
    )
    monkeypatch.setattr(_budgets, "_gpus", lambda: gpus if cards else None)
    monkeypatch.setattr(_budgets, "_free_on_host", lambda: host)


@pytest.mark.filterwarnings("ignore:The following device_map keys")
@pytest.mark.parametrize(
    ("kind", "head"),
    [
        ("gptj", "AutoModelForCausalLM"),
        ("electra", "AutoModelForMaskedLM"),
        ("vit", "AutoModelForImageClassification"),
        ("llama", "AutoModelForSequenceClassification"),
        ("bart", "AutoModelForSeq2SeqLM"),
    ],
)
def test_transformers_finds_a_gpu_for_every_tensor(tmp_path, kind, head):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    model = skeleton(head, tmp_path)
    places = device_map(model, dict.fromkeys(range(3), "1TB"), bridged=True)
    check_device_map(model, places)
    names = [*model.state_dict(), *dict(model.named_buffers())]
    expanded = expand_device_map(places, names)
    assert set(expanded.values()) == {0, 1, 2}
    for tie in find_tied_parameters(model):
        assert len({expanded[name] for name in tie}) == 1


def test_a_workload_takes_room(llama):
    small = {0: 7 * GIB, 1: 7.0 * GIB}
    assert set(device_map(llama, small).values()) == {0, 1}
    with pytest.raises(DoesNotFit, match="batch 4, length 2048"):
        device_map(llama, small, length=2048, batch=4)


def test_adapters_fit_where_training_every_weight_does_not(llama):
    with pytest.raises(DoesNotFit, match="training"):
        device_map(llama, TWO, length=256, train=True)
    places = device_map(llama, TWO, length=256, lora_rank=8, lora_targets=["q_proj"])
    assert set(places.values()) == {0, 1}


def test_a_model_with_adapters_trains_only_those_and_can_be_offloaded_to_generate():
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig()).half()
        model = peft.get_peft_model(model, peft.LoraConfig())
    check_device_map(model, device_map(model, TWO, length=256, train=True))
    assert "cpu" in device_map(model, {0: "8GiB", "cpu": "8GiB"}).values()


def test_the_advice_is_in_pythons_words_and_is_enough(llama):
    with pytest.raises(DoesNotFit) as caught:
        device_map(llama, {0: "8GiB"})
    (remedy,) = [it for it in caught.value.remedies if "host memory" in it]
    _, device, _, size, rest = remedy.split('"')
    assert (device, rest) == ("cpu", " in `max_memory`")
    assert set(device_map(llama, {0: "8GiB", device: size}).values()) == {0, "cpu"}


def test_a_misfit_carries_its_figures_and_remedies_as_data(llama):
    with pytest.raises(DoesNotFit) as caught:
        device_map(llama, {0: "8GiB"})
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.device, error.has, str(error)) == (0, 8 << 30, str(caught.value))
    assert set(device_map(llama, {0: error.needs}).values()) == {0}
    remedies = [it for it in error.remedies if it.kind == "offload"]
    assert remedies
    for it in remedies:
        budgets = {0: "8GiB", it.details["to"]: it.details["bytes"]}
        assert it.details["to"] in device_map(llama, budgets).values()


def test_bitsandbytes_is_never_offloaded(llama):
    places = device_map(llama, {0: "5GiB", "cpu": "64GiB"}, quantization_config=NF4)
    assert set(places.values()) == {0}
    with pytest.raises(DoesNotFit) as caught:
        device_map(llama, {0: "3GiB", "cpu": "64GiB"}, quantization_config=NF4)
    assert not any("offload" in it for it in caught.value.remedies)


def test_only_what_the_caller_must_act_on_is_a_warning(llama, caplog, recwarn):
    with caplog.at_level(logging.INFO, "shard_lint"):
        device_map(llama, TWO)
    assert "would fit on GPU 0 alone" in caplog.text and not recwarn.list
    with pytest.warns(UserWarning, match="beyond the model's own limit"):
        device_map(llama, TWO, length=4096)
    with pytest.warns(UserWarning, match="counted unpacked"):
        device_map(llama, TWO, quantization_config={"quant_method": "unheard-of"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_memory": {}}, "must give each device one size"),
        ({"max_memory": {0: None}}, "must give each device one size"),
        ({"max_memory": {0: "24"}}, "has no unit"),
        ({"max_memory": {"tape": "1TB"}}, "is not a device"),
        ({"strategy": "best"}, "for `strategy`"),
        ({"train": True}, "as in `length=2048`"),
        ({"length": -1}, "for `length`"),
        ({"dtype": "int8"}, "floating-point"),
    ],
)
def test_a_wrong_argument_is_named(llama, arguments, message):
    with pytest.raises(PlanError, match=message) as caught:
        device_map(llama, **{"max_memory": TWO} | arguments)
    assert "--" not in str(caught.value)


def test_a_missing_program_is_named(llama, monkeypatch, tmp_path):
    monkeypatch.setenv("SHARD_LINT", str(tmp_path / "absent"))
    with pytest.raises(PlanError, match="SHARD_LINT is .*absent"):
        device_map(llama, TWO)


def test_with_no_gpu_the_map_is_for_the_cpu(llama, monkeypatch):
    with_gpus(monkeypatch)
    assert set(device_map(llama).values()) == {"cpu"}


def test_the_gpus_that_are_found_give_a_speed(llama, monkeypatch, caplog):
    card = "NVIDIA GeForce RTX 4090"
    busy = RuntimeError("out of memory")
    with_gpus(monkeypatch, (card, 20 * GIB), (card, busy), (card, 0), (card, 20 * GIB))
    with caplog.at_level(logging.INFO, "shard_lint"):
        assert set(device_map(llama).values()) == {0, 3}
    assert "GPU 1 is left out" in caplog.text and "estimated speed" in caplog.text


def test_an_unknown_card_keeps_a_reserve_and_spills_to_the_host(llama, monkeypatch):
    with_gpus(monkeypatch, ("Prototype, Mark (2)", 14 * GIB))
    assert set(device_map(llama).values()) == {0, "cpu"}
    assert set(device_map(llama, headroom=0).values()) == {0}


def test_a_containers_limit_bounds_the_hosts_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(_budgets, "_CONTROL_GROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert _budgets._free_on_host() == 700
    (tmp_path / "memory.max").write_text("max\n")
    assert _budgets._free_on_host() > 1000


def assert_loads_offloaded(cls, folder, inputs, **options):
    """Loads with a quarter of the model on disk, and compares the output with that of a plain load."""
    plain = cls.from_pretrained(str(folder), **options)
    budgets = {"cpu": tiny.true_size(plain) * 3 // 4, "disk": "1GB"}
    options["offload_folder"] = folder / "offload"
    model = from_pretrained(cls, folder, max_memory=budgets, **options)
    assert set(model.hf_device_map.values()) == {"cpu", "disk"}
    assert hasattr(model, "_shard_lint_bridge")
    with torch.no_grad():
        assert torch.equal(model(**inputs)[0], plain(**inputs)[0])
    return model, plain


def test_an_offloaded_model_generates_the_same_tokens(tmp_path):
    tiny.saved(tiny.llama(tie_word_embeddings=True), tmp_path)
    models = assert_loads_offloaded(AutoModelForCausalLM, tmp_path, tiny.TOKENS)
    assert torch.equal(*(it.generate(**tiny.TOKENS, max_new_tokens=4) for it in models))


def test_experts_that_are_merged_as_they_load_can_go_to_disk(tmp_path):
    config = tiny.config("mixtral", num_key_value_heads=4)
    tiny.saved(transformers.MixtralForCausalLM(config), tmp_path)
    assert_loads_offloaded(AutoModelForCausalLM, tmp_path, tiny.TOKENS)


def test_a_model_whose_modules_are_renamed_as_it_loads(tmp_path):
    config = tiny.config("vit", image_size=32, patch_size=4)
    tiny.saved(transformers.ViTForImageClassification(config), tmp_path)
    assert_loads_offloaded(
        transformers.ViTForImageClassification, tmp_path, tiny.PIXELS
    )


def test_an_adapters_folder(tmp_path):
    base = AutoModelForCausalLM.from_pretrained(
        tiny.saved(tiny.llama(), tmp_path / "base")
    )
    lora = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    adapter = tiny.saved(peft.get_peft_model(base, lora), tmp_path / "adapter")
    model = from_pretrained(AutoModelForCausalLM, adapter, max_memory={"cpu": "1GB"})
    assert torch.equal(model(**tiny.TOKENS).logits, base(**tiny.TOKENS).logits)
    with pytest.raises(PlanError, match="merge the adapter"):
        from_pretrained(
            AutoModelForCausalLM, adapter, max_memory={"cpu": "700KB", "disk": "1GB"}
        )


def test_a_model_of_diffusers(tmp_path):
    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "sample_size": 8}
    tiny.saved(diffusers.DiTTransformer2DModel(num_layers=8, **sizes), tmp_path / "dit")
    one = torch.tensor([1])
    inputs = {
        "hidden_states": torch.ones(1, 4, 8, 8),
        "timestep": one,
        "class_labels": one,
    }
    assert_loads_offloaded(diffusers.AutoModel, tmp_path, inputs, subfolder="dit")


def test_another_head_with_the_usual_arguments(tmp_path, monkeypatch):
    with_gpus(monkeypatch)
    model, report = from_pretrained(
        transformers.AutoModelForSequenceClassification,
        tiny.saved(tiny.llama(), tmp_path),
        num_labels=5,
        device_map="auto",
        output_loading_info=True,
    )
    assert set(report["missing_keys"]) == {"score.weight"}
    assert model(**tiny.TOKENS).logits.shape == (1, 5)
    assert set(model.hf_device_map.values()) == {"cpu"}


@pytest.mark.parametrize(
    ("saved_as", "skipped"),
    [("ViTModel", ["classifier"]), ("ViTForImageClassification", None)],
)
def test_only_a_new_head_is_kept_from_bitsandbytes(
    tmp_path, monkeypatch, saved_as, skipped
):
    def load(name, quantization_config, device_map):
        assert quantization_config.llm_int8_skip_modules == skipped
        return tiny.llama()

    cls = transformers.ViTForImageClassification
    monkeypatch.setattr(cls, "from_pretrained", load)
    tiny.config("vit", architectures=[saved_as]).save_pretrained(tmp_path)
    given = transformers.BitsAndBytesConfig(load_in_8bit=True)
    from_pretrained(cls, tmp_path, max_memory=TWO, quantization_config=given)
    assert given.llm_int8_skip_modules is None


def test_a_model_that_does_not_fit_is_refused_before_its_weights_are_needed(tmp_path):
    transformers.LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(DoesNotFit):
        from_pretrained(AutoModelForCausalLM, tmp_path, max_memory={0: "1GiB"})


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (diffusers.DiffusionPipeline, {}, 'subfolder="transformer"'),
        ("owner/name", {}, "must be a model's class"),
        (AutoModelForCausalLM, {"device_map": {"": 0}}, "call `bridge`"),
        (AutoModelForCausalLM, {"tp_plan": "auto"}, "leave it out"),
    ],
)
def test_what_cannot_be_planned_is_refused_with_the_fix(
    tmp_path, cls, options, message
):
    with pytest.raises(PlanError, match=message):
        from_pretrained(cls, tmp_path, **options)
