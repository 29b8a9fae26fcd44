"""Packs one small layer for each GPTQ variant with AutoGPTQ, and records its dequantization.

pip install torch transformers safetensors
pip install --no-deps auto-gptq==0.7.1
python tests/data/gptq/regenerate.py
"""

import importlib.metadata
import json
import runpy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

INPUTS, OUTPUTS = 160, 32
# Groups of 64 leave the last one short.
VARIANTS = {
    "symmetric": {"sym": True, "desc_act": False, "group_size": 32},
    "symmetric-act-order": {"sym": True, "desc_act": True, "group_size": 64},
    "asymmetric-act-order": {"sym": False, "desc_act": True, "group_size": 64},
    "asymmetric-ungrouped": {"sym": False, "desc_act": False, "group_size": -1},
}


def quantized_linear() -> Any:
    """AutoGPTQ's layer, loaded alone because the package needs an older transformers."""
    source = "auto_gptq/nn_modules/qlinear/qlinear_cuda.py"
    path = importlib.metadata.distribution("auto-gptq").locate_file(source)
    return runpy.run_path(str(path))["QuantLinear"]


def write(folder: Path, sym: bool, desc_act: bool, group_size: int) -> None:
    torch.manual_seed(0)
    groups = torch.arange(INPUTS) // (group_size if group_size > 0 else INPUTS)
    if desc_act:
        groups = groups[torch.randperm(INPUTS)]
    shape = (OUTPUTS, int(groups.max()) + 1)
    scales = (0.01 + 0.02 * torch.rand(shape)).half().float()
    zeros = torch.full(shape, 8.0) if sym else torch.randint(1, 16, shape).float()
    levels = torch.randint(0, 16, (OUTPUTS, INPUTS))

    dense = torch.nn.Linear(INPUTS, OUTPUTS, bias=False)
    dense.weight.data = scales[:, groups] * (levels - zeros[:, groups])
    layer = quantized_linear()(4, group_size, INPUTS, OUTPUTS, False)
    layer.pack(dense, scales, zeros, groups.int())
    weight = layer(torch.eye(INPUTS)).T.contiguous()

    tensors = {f"layer.{name}": value for name, value in layer.state_dict().items()}
    tensors["layer.scales"] = tensors["layer.scales"].half()
    tensors["layer.bias"] = torch.randn(OUTPUTS).half()
    settings = {"sym": sym, "desc_act": desc_act, "group_size": group_size}
    config = {"quantization_config": {"quant_method": "gptq", "bits": 4, **settings}}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(tensors, folder / "model.safetensors")
    save_file({"weight": weight}, folder / "dequantized.safetensors")


if __name__ == "__main__":
    for name, variant in VARIANTS.items():
        write(
            Path(__file__).parent / name,
            bool(variant["sym"]),
            bool(variant["desc_act"]),
            variant["group_size"],
        )
