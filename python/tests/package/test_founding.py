"""The five cases that users of transformers first reported, on small models of stock transformers.

transformers really loads each model under its map, onto virtual GPUs. The user's code is what is inside `with gpus()`.
"""

from contextlib import contextmanager

import pytest
import shard_lint
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from safetensors import safe_open
from shard_lint._check.joins import Joins
from shard_lint._check.virtual import Devices, Kernels, device_of, virtual

TWO = {0: "1GiB", 1: "1GiB"}
FOUR = dict.fromkeys(range(4), "1GiB")
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
IDS = torch.arange(5, 21).reshape(2, 8)


@pytest.fixture
def gpus(monkeypatch):
    """A block in which GPU numbers stand for virtual GPUs, and in which there must be no join."""
    load = hf.PreTrainedModel.from_pretrained.__func__

    def from_pretrained(cls, *args, device_map=None, **kwargs):
        if device_map:
            device_map = {
                name: str(virtual(it)) if isinstance(it, int) else it
                for name, it in device_map.items()
            }
        return load(cls, *args, device_map=device_map, **kwargs)

    monkeypatch.setattr(
        hf.PreTrainedModel, "from_pretrained", classmethod(from_pretrained)
    )
    monkeypatch.setattr(
        "accelerate.utils.offload.safe_open",
        lambda file, framework, device: safe_open(file, framework),
    )
    # Other threads would not see the virtual GPUs.
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")

    @contextmanager
    def block():
        joins = Joins(torch.nn.Module())
        with Devices(joins), Kernels(joins):
            yield
        assert not joins.found(), "\n".join(map(str, joins.found()))

    return block


def saved(model, folder):
    model.save_pretrained(folder)
    return model.eval()


def used(model):
    places = map(device_of, model.parameters())
    return sorted({it.index for it in places if it and it.index is not None})


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("eight_bits", [False, True])
def test_videomae_gets_a_new_head_on_two_gpus(gpus, tmp_path, eight_bits):
    config = hf.VideoMAEConfig(
        **SMALL, num_hidden_layers=4, image_size=32, num_frames=2
    )
    saved(hf.VideoMAEModel(config), tmp_path)
    options = {"num_labels": 3}
    if eight_bits:
        options["quantization_config"] = hf.BitsAndBytesConfig(load_in_8bit=True)
    video, labels = torch.randn(2, 2, 3, 32, 32), torch.tensor([0, 2])
    with gpus():
        model = shard_lint.from_pretrained(
            hf.AutoModelForVideoClassification, tmp_path, max_memory=TWO, **options
        )
        model(video.to(0), labels=labels.to(0)).loss.backward()
    assert used(model) == [0, 1]
    assert (
        model.videomae.encoder.layer[3].output.dense.weight.dtype == torch.int8
    ) == eight_bits
    assert (
        model.classifier.weight.grad.shape == (3, 32)
        and model.classifier.weight.grad.any()
    )


@pytest.mark.parametrize(
    "max_memory",
    [TWO, {0: "180KB", "cpu": "1GiB"}, {0: "180KB", "disk": "1GiB"}],
    ids=["two GPUs", "the CPU", "the disk"],
)
def test_pegasus_x_is_split_and_offloaded(gpus, tmp_path, max_memory):
    sizes = {"layers": 3, "ffn_dim": 64, "attention_heads": 2}
    sizes = {
        f"{side}_{key}": it
        for side in ("encoder", "decoder")
        for key, it in sizes.items()
    }
    config = hf.PegasusXConfig(
        **sizes, d_model=32, vocab_size=64, block_size=4, num_global_tokens=2
    )
    whole = saved(hf.PegasusXForConditionalGeneration(config), tmp_path)
    with gpus():
        model = shard_lint.from_pretrained(
            hf.AutoModelForSeq2SeqLM, tmp_path, max_memory=max_memory
        )
        logits = model(IDS.to(0), decoder_input_ids=IDS.to(0)).logits
    assert len(set(model.hf_device_map.values())) == 2
    assert torch.equal(logits, whole(IDS, decoder_input_ids=IDS).logits)


def test_dpt_uses_both_gpus_although_its_embedding_is_most_of_it(gpus, tmp_path):
    config = hf.DPTConfig(
        **SMALL,
        num_hidden_layers=4,
        image_size=64,
        patch_size=32,
        backbone_out_indices=[0, 1, 2, 3],
        neck_hidden_sizes=[4, 4, 8, 8],
        fusion_hidden_size=8,
    )
    whole = saved(hf.DPTForDepthEstimation(config), tmp_path)
    assert (
        2 * whole.dpt.embeddings.patch_embeddings.projection.weight.numel()
        > whole.num_parameters()
    )
    image = torch.randn(2, 3, 64, 64)
    with gpus():
        model = shard_lint.from_pretrained(
            hf.AutoModelForDepthEstimation, tmp_path, max_memory=TWO
        )
        depth = model(image.to(0)).predicted_depth
    assert used(model) == [0, 1]
    assert torch.equal(depth, whole(image).predicted_depth)


def llama():
    return hf.LlamaForCausalLM(
        hf.LlamaConfig(**SMALL, num_hidden_layers=32, vocab_size=512)
    )


def test_llama_is_fine_tuned_evenly_on_four_gpus(gpus, tmp_path):
    whole = saved(llama(), tmp_path)
    with gpus():
        model = shard_lint.from_pretrained(
            hf.AutoModelForCausalLM,
            tmp_path,
            max_memory=FOUR,
            length=8,
            batch=2,
            lora_rank=4,
        )
        loss = get_peft_model(model, LoraConfig(r=4))(IDS.to(0), labels=IDS.to(0)).loss
        loss.backward()
    layers = [device_of(layer.mlp.up_proj.weight).index for layer in model.model.layers]
    assert all(4 <= layers.count(gpu) <= 10 for gpu in range(4))
    assert torch.equal(loss, whole(IDS, labels=IDS).loss)
    assert all(
        it.grad.any() for name, it in model.named_parameters() if "lora_B" in name
    )


def stack(name, counts):
    gpus = [gpu for gpu, count in enumerate(counts) for _ in range(count)]
    return {f"{name}.{index}": gpu for index, gpu in enumerate(gpus)}


def test_llama_runs_under_the_map_that_was_made_by_hand(gpus, tmp_path):
    whole = saved(llama(), tmp_path)
    device_map = {
        "model": 0,
        **stack("model.layers", [11, 8, 8, 5]),
        "model.norm": 3,
        "lm_head": 3,
    }
    with gpus():
        model = shard_lint.bridge(
            hf.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=device_map)
        )
        loss = model(IDS.to(0), labels=IDS.to(0)).loss
    assert used(model) == [0, 1, 2, 3]
    assert torch.equal(loss, whole(IDS, labels=IDS).loss)


def test_t5_trains_and_generates_with_its_blocks_mapped_3_7_7_7(gpus, tmp_path):
    config = hf.T5Config(
        d_model=16,
        d_kv=8,
        d_ff=16,
        num_layers=24,
        num_heads=2,
        vocab_size=64,
        decoder_start_token_id=0,
    )
    whole = saved(hf.T5ForConditionalGeneration(config), tmp_path)
    device_map = dict.fromkeys(
        ["shared", "lm_head", "encoder.embed_tokens", "decoder.embed_tokens"], 0
    )
    for side in ("encoder", "decoder"):
        device_map |= stack(f"{side}.block", [3, 7, 7, 7]) | {
            f"{side}.final_layer_norm": 3
        }
    with gpus():
        model = shard_lint.bridge(
            hf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path, device_map=device_map)
        )
        model(IDS.to(0), labels=IDS.to(0)).loss.backward()
        text = model.generate(IDS.to(0), max_new_tokens=3, num_beams=2)
    whole(IDS, labels=IDS).loss.backward()
    assert used(model) == [0, 1, 2, 3]
    assert torch.equal(text, whole.generate(IDS, max_new_tokens=3, num_beams=2))
    torch.testing.assert_close(
        [it.grad for it in model.parameters()], [it.grad for it in whole.parameters()]
    )
