"""`check` follows CUDA's rules, and says where they are broken."""

import inspect

import pytest
import torch
from shard_lint import check
from test_bridge import APART, MIXES, Pair, X, assign, mixing, residual
from torch import nn

ALLOWED = {
    "to a device": lambda a, b: a + b.to(a.device),
    "to a tensor": lambda a, b: a + b.to(a),
    "by keyword": lambda a, b: a + b.to(device=a.device, dtype=a.dtype),
    "by number": lambda a, b: a + b.to(0) + b.cuda() + b.to("cuda:0"),
    "number on the CPU": lambda a, b: a * torch.tensor(2.0) * b.sum().item(),
    "made beside": lambda a, b: (
        b + torch.ones(4, device=b.device) + b.new_tensor([1.0])
    ),
    "copy": lambda a, b: assign(a, 0, b[0]) + a,
    "indices on the CPU": lambda a, b: a[(b > 0).cpu()].sum() + a[[1, 0]],
    "temporary": lambda a, b: b + nn.functional.one_hot(b.argmax(-1), 4),
    "size": lambda a, b: a.view(b.new_tensor(8).long()),
}


@pytest.mark.parametrize("mix", ALLOWED)
def test_what_cuda_allows_is_no_join(mix):
    assert check(mixing(ALLOWED[mix]), APART, X) == []


@pytest.mark.parametrize("mix", MIXES)
def test_one_gpu_has_only_the_joins_with_the_cpu(mix):
    joins = check(mixing(MIXES[mix]), {"": 0}, X)
    assert all(join.devices == ("GPU 0", "the CPU") for join in joins)


def test_a_join_has_its_module_and_its_line():
    [join] = check(Pair(residual), APART, {"x": X}, method="encode")
    line = inspect.getsourcelines(Pair.encode)[1] + 1
    assert str(join) == (
        f"{inspect.getfile(Pair)}:{line}: `add` in Pair is given GPU 0 and GPU 1: "
        "return self.first(x) + self.second(x)"
    )
    device_map = {
        "first": 0,
        "second.first": "cuda:1",
        "second.second": torch.device("cuda", 2),
    }
    [join] = check(
        Pair(lambda self, x: self.second(x), Pair(residual)), device_map, (X,)
    )
    assert (join.module, join.devices) == ("second", ("GPU 1", "GPU 2"))


@pytest.mark.parametrize("place", ["cpu", "disk"])
def test_a_read_of_an_offloaded_weight_is_a_join(place):
    device_map = {"first": 0, "second": place}
    assert check(Pair(residual), device_map, X) == []
    [join] = check(Pair(lambda self, x: x @ self.second.weight), device_map, X)
    assert join.devices == ("an offloaded weight",)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_model_with_a_computed_weight():
    model = Pair(residual, nn.utils.weight_norm(nn.Linear(4, 4)))
    assert [join.operation for join in check(model, APART, X)] == ["add"]


def test_the_model_and_the_inputs_are_not_changed():
    model, x = Pair(lambda self, x: (x.zero_(), self.second.bias.zero_())), X.clone()
    check(model, APART, x)
    assert (
        torch.equal(x, X) and model.second.bias.any() and not hasattr(model, "_hf_hook")
    )


@pytest.mark.parametrize(
    ("device_map", "message"),
    [
        ("auto", "shard_lint.device_map"),
        ({"first": 0}, "second.weight"),
        ({"first": 0, "second": "gpu1"}, "puts `second` on 'gpu1'"),
        ({"first": 0, "second": -1}, "puts `second` on -1"),
        ({"first": 0, "second": None}, "puts `second` on None"),
    ],
)
def test_a_wrong_map_is_named(device_map, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check(Pair(residual), device_map, X)


def test_a_model_with_no_weights_is_refused():
    with pytest.raises(ValueError, match="`first.weight` is on the device `meta`"):
        check(Pair(residual).to("meta"), APART, X)
