"""`bridge` on small modules. They run on the virtual GPUs of `check`, which knows nothing of the bridge's rules."""

import copy
import inspect
import io
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from accelerate import dispatch_model
from shard_lint import OffloadError, bridge, check
from shard_lint._check.dispatch import dispatched
from torch import nn
from torch.nn import functional
from torch.overrides import _get_current_function_mode
from torch.utils.checkpoint import checkpoint
from transformers.modeling_outputs import BaseModelOutputWithPooling

APART = {"first": 0, "second": 1}
X = torch.arange(8.0).reshape(2, 4) / 8


class Pair(nn.Module):
    """Runs `code(self, x)` as its own."""

    def __init__(self, code, second=None):
        super().__init__()
        torch.manual_seed(0)
        self.code = code
        self.first = nn.Linear(4, 4)
        self.second = nn.Linear(4, 4) if second is None else second

    def forward(self, x):
        return self.code(self, x)

    def encode(self, x):
        return self.first(x) + self.second(x)

    def _product(self, x):
        return self.first(x) * self.second(x)


class Child(nn.Module):
    def __init__(self, code):
        super().__init__()
        self.code = code
        self.inner = nn.Linear(4, 4)

    def forward(self, *args, **kwargs):
        return self.code(self, *args, **kwargs)


def mixing(mix):
    return Pair(lambda self, x: mix(self.first(x), self.second(x)))


def residual(self, x):
    return self.first(x) + self.second(x)


def split(model, device_map=APART, call=lambda model, x: model(x)):
    """The result under the map, which must have had no join."""
    with dispatched(model, device_map) as run:
        result = call(run.model, run.given(X))
    assert run.joins.found() == []
    return result


def assert_mended(model, device_map=APART):
    expected = copy.deepcopy(model)(X.clone())
    assert check(model, device_map, X)
    assert torch.equal(split(bridge(model), device_map), expected)


def assign(target, index, value):
    target[index] = value
    return target


def add_to_a_view(a, b):
    row = a[0]
    row += b[0]
    return a


MIXES = {
    "add": lambda a, b: a + b,
    "product": lambda a, b: a @ b.T,
    "list": lambda a, b: torch.cat([a, b]),
    "keyword": lambda a, b: torch.where(a > 0, a, other=b),
    "number on a GPU": lambda a, b: a * b.sum(),
    "mask": lambda a, b: a[b > 0],
    "table on the CPU": lambda a, b: torch.arange(4.0)[b.argmax(-1)],
    "made on the CPU": lambda a, b: b + torch.ones(4),
    "loss": lambda a, b: functional.cross_entropy(b, a.argmax(-1)),
    "in place": lambda a, b: (a.add_(b), a)[1],
    "in place, from a larger one": lambda a, b: (
        a.index_add_(0, torch.zeros(6, dtype=torch.long), b.repeat(3, 1)),
        a,
    )[1],
    "to a view": add_to_a_view,
    "assignment": lambda a, b: assign(a, a > 0, b[b.isfinite() & (a > 0)]),
    "out": lambda a, b: (torch.add(b.detach(), b.detach(), out=a.detach()), a)[1],
    "several in place": lambda a, b: (torch._foreach_add_([a, b], [b, b]), a + b)[1],
    "running statistics": lambda a, b: (
        mean := a.detach()[0],
        functional.batch_norm(b, mean, torch.ones_like(mean), training=True),
        mean,
    )[2],
}


@pytest.mark.parametrize("mix", MIXES)
def test_operands_meet_and_writes_reach_the_tensor_that_is_written(mix):
    assert_mended(mixing(MIXES[mix]))


def test_a_move_that_the_code_asks_for_is_left_alone():
    def code(self, x):
        a, b = self.first(x), self.second(x)
        return [
            it.device.index for it in (a.to(b), b.type_as(a), a.view_as(b), a.copy_(b))
        ]

    assert split(bridge(Pair(code))) == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, torch.enable_grad]
)
def test_a_childs_write_to_its_argument_reaches_the_parent(mode):
    def code(self, x):
        hidden = self.first(x)
        self.second(hidden)
        return hidden

    model = Pair(code, Child(lambda self, x: x.add_(self.inner.bias)))
    with mode():
        expected = model(X)
        assert not torch.equal(split(model), expected)
        assert torch.equal(split(bridge(model)), expected)


def test_a_childs_changes_to_a_list_or_a_dict_reach_the_parent():
    def child(self, kept, *, named):
        kept.append(self.inner(kept[0]))
        named["new"] = named.pop("old") * 2

    def code(self, x):
        hidden = self.first(x)
        kept, named = [hidden], {"old": hidden, "same": hidden}
        self.second(kept, named=named)
        assert kept[0] is hidden and named["same"] is hidden and "old" not in named
        return kept[1] + named["new"]

    model = Pair(code, Child(child))
    assert torch.equal(split(bridge(copy.deepcopy(model))), model(X))


def test_the_models_changes_to_its_inputs_reach_the_user():
    def code(self, inputs):
        inputs.append(self.second(inputs[0].add_(1)))

    def call(model, x):
        inputs = [x.to("cuda:1")]
        model(inputs)
        return inputs

    model = Pair(code)
    model(expected := [X.clone()])
    found = split(bridge(model), call=call)
    assert len(found) == 2 and all(map(torch.equal, found, expected))


def test_arguments_keep_their_types_and_one_tensor_stays_one():
    Masks = namedtuple("Masks", "one none")

    def child(self, x, masks):
        assert masks.one is x and masks.none is None
        return self.inner(x) + masks.one

    def code(self, x):
        return self.second(x, Masks(x, None))

    model = Pair(code, Child(child))
    assert torch.equal(split(bridge(copy.deepcopy(model))), model(X))


def test_an_output_keeps_the_order_of_its_keys():
    def code(self, x):
        output = BaseModelOutputWithPooling(self.second(x), hidden_states=(x,))
        output.pooler_output = x
        return output

    assert list(split(bridge(Pair(code)))) == list(Pair(code)(X))


def test_a_child_that_is_told_its_callers_device_works_on_its_own():
    child = Child(lambda self, device: self.inner.bias + torch.ones(4, device=device))
    assert_mended(Pair(lambda self, x: self.second(x.device), child))


def test_a_whole_module_runs_with_no_bridge_in_its_way():
    seen = {}

    def note(name):
        seen[name] = type(_get_current_function_mode()).__name__

    def code(self, x):
        result = self.second(x)
        note("cut")
        return result

    split(bridge(Pair(code, Child(lambda self, x: note("whole")))))
    assert seen == {"cut": "_Bridging", "whole": "Devices"}


def test_a_whole_module_that_calls_one_elsewhere_gets_the_result_back():
    child = Child(lambda self, x, other: self.inner(x) + other(x))
    model = Pair(lambda self, x: self.second(x, self.first), child)
    assert torch.equal(split(bridge(copy.deepcopy(model))), model(X))


def test_other_methods_are_bridged_and_their_results_come_back():
    model = bridge(Pair(residual))
    result = split(model, call=lambda model, x: model.encode(x) + x)
    assert torch.equal(result, model(X) + X)


def test_a_part_may_be_called_before_the_model():
    model = bridge(Pair(None, Pair(residual)))
    device_map = {"first": 0, "second.first": 1, "second.second": 2}
    result = split(model, device_map, lambda model, x: model.second(x) + x)
    assert torch.equal(result, model.second(X) + X)


@pytest.mark.parametrize(
    "order", ["bd", "db", "bcd", "dbc", "brd", "dbrd", "dbrbr", "dbrc"]
)
def test_any_order_of_bridge_dispatch_run_and_copy(order):
    model = Pair(residual)
    expected = model(X)
    with dispatched(model, {"": 0}) as run:
        model, x = run.model, run.given(X)
        maps = iter([{"first": "cpu:0", "second": f"cpu:{gpu}"} for gpu in (1, 2)])
        for step in order:
            if step == "b":
                bridge(model)
            elif step == "d":
                dispatch_model(model, next(maps), main_device="cpu:0")
            elif step == "r":
                model(x)
            else:
                original, model = model, copy.deepcopy(model)
                with torch.no_grad():
                    original.second.weight.zero_()
        result = model(x)
    assert run.joins.found() == [] and torch.equal(result, expected)


@pytest.mark.parametrize("place", [1, "cpu", "disk"])
def test_a_key_inside_another_key(place):
    model = Pair(residual, Pair(residual, Pair(residual)))
    device_map = {"first": 2, "second": 0, "second.second": place}
    assert torch.equal(split(bridge(copy.deepcopy(model)), device_map), model(X))


def test_a_dispatched_model_is_arranged_when_it_is_bridged_and_not_again(tmp_path):
    model = bridge(on_disk(Pair(residual), tmp_path))
    forward = model.second.forward
    model(X)
    assert model.second.forward is forward


def test_a_model_that_is_placed_by_hand():
    model = Pair(lambda self, x: x + self.second(self.first(x)))
    with dispatched(model, {"": 0}) as run:
        run.model.second.to("cuda:1")
        result = bridge(run.model)(run.given(X))
    assert run.joins.found() == [] and torch.equal(result, model(X))


def test_a_bridged_model_keeps_its_signature_and_its_weights_and_can_be_pickled():
    model = Pair(residual)
    names, signature = list(model.state_dict()), inspect.signature(model.forward)
    torch.save(bridge(model), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert (list(loaded.state_dict()), inspect.signature(loaded.forward)) == (
        names,
        signature,
    )
    assert torch.equal(split(loaded), model(X))


@pytest.mark.parametrize("part", ["", "second"])
def test_a_wrapper_that_is_added_after_the_dispatch_still_runs(part, tmp_path):
    model = bridge(on_disk(Pair(lambda self, x: self.second(x)), tmp_path))
    module = model.get_submodule(part)
    module.forward = torch.autocast("cpu")(module.forward)
    assert model(X).dtype == torch.bfloat16


def test_a_replica_for_data_parallel_uses_its_own_children():
    model = bridge(Pair(residual))
    replica = model._replicate_for_data_parallel()
    replica.first = replica.second = nn.Identity()
    assert torch.equal(replica(X), 2 * X) and not torch.equal(model(X), 2 * X)


def test_an_error_leaves_no_bridge_behind():
    model = bridge(Pair(lambda self, x: self.second(x), Child(lambda self, x: 1 / 0)))
    with pytest.raises(ZeroDivisionError):
        split(model)
    assert _get_current_function_mode() is None
    assert_mended(Pair(residual))


def test_threads_do_not_share_the_bridge(tmp_path):
    both = threading.Barrier(2, timeout=60)

    def code(self, x):
        both.wait()
        return x @ self.second.weight

    model = on_disk(bridge(Pair(code)), tmp_path)
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(model, [X, X]))
    assert all(torch.equal(it, X @ Pair(code).second.weight) for it in results)


def gradients(model, x):
    # `backward` is one call to a mode, so the virtual GPUs would not see the code that it runs again.
    loss = model(x.requires_grad_()).square().sum()
    torch.autograd.graph._engine_run_backward(
        (loss,),
        (torch.ones_like(loss),),
        False,
        False,
        (),
        allow_unreachable=True,
        accumulate_grad=True,
    )
    return [weight.grad for weight in model.parameters()]


def recomputed(function, x):
    return checkpoint(function, x, use_reentrant=False, determinism_check="none")


TRAINED = {
    "plain": lambda self, x: self.first(x) * self.second(x),
    "a child is recomputed": lambda self, x: self.first(x) * recomputed(self.second, x),
    "a method is recomputed": lambda self, x: recomputed(self._product, x),
}


@pytest.mark.parametrize("code", TRAINED)
def test_gradients_are_those_of_one_device(code):
    model = Pair(TRAINED[code], mixing(torch.mul))
    expected = gradients(copy.deepcopy(model), X.clone())
    found = split(
        bridge(model), {"first": 0, "second.first": 1, "second.second": 2}, gradients
    )
    assert len(found) == 6 and all(map(torch.equal, found, expected))


def on_disk(model, folder, device_map=None):
    return dispatch_model(
        model, device_map or {"first": "cpu", "second": "disk"}, offload_dir=folder
    )


@pytest.mark.parametrize("part", ["", "first"])
def test_a_bridged_model_or_one_of_its_layers_may_be_compiled(part, tmp_path):
    def code(self, x):
        ones = torch.ones(x.shape, device=x.device)
        return self.first(x) @ self.second.weight + ones

    graphs = []
    model = Pair(code)
    model.first = Child(lambda self, x: self.inner(x).sin())
    expected = model(X)
    bridge(on_disk(model, tmp_path)).get_submodule(part).compile(
        backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert all(torch.equal(model(X), expected) for _ in range(3))
    assert any("sin" in graph.code for graph in graphs) == bool(part)


READS = {
    "operand": lambda self, x: functional.linear(x, self.second.weight),
    "view": lambda self, x: x @ self.second.weight.T[:, :2],
    "data": lambda self, x: x + self.second.bias.data,
    "device": lambda self, x: self.second(x.to(self.second.weight.device)),
    "like": lambda self, x: x + self.second.weight.new_ones(4),
    "argument": lambda self, x: self.first(self.second.weight),
}


@pytest.mark.parametrize("read", READS)
def test_a_parent_reads_an_offloaded_weight(read, tmp_path):
    model = Pair(READS[read])
    expected = model(X)
    assert torch.equal(
        split(bridge(copy.deepcopy(model)), {"first": 1, "second": "cpu"}), expected
    )
    assert torch.equal(bridge(on_disk(model, tmp_path))(X), expected)


def test_an_offloaded_layer_reads_its_childs_weight(tmp_path):
    model = Pair(residual, Child(lambda self, x: x @ self.inner.weight))
    expected = model(X)
    assert torch.equal(on_disk(bridge(model), tmp_path)(X), expected)


def test_a_parents_own_weight_may_be_on_disk(tmp_path):
    model = Pair(lambda self, x: self.second(x) + self.shift)
    model.shift = nn.Parameter(torch.ones(4))
    expected = model(X)
    on_disk(model, tmp_path, {"first": "cpu", "second": "disk", "shift": "disk"})
    model.shift = nn.Parameter(model.shift.to("meta"))
    assert torch.equal(bridge(model)(X), expected)


def test_a_weight_that_is_nowhere_is_an_error():
    model = Pair(lambda self, x: functional.linear(x, self.second.weight))
    model.second.to("meta")
    with pytest.raises(OffloadError, match="meta device"):
        bridge(model)(X)


WRITES = {
    "itself": lambda self, x: self.second.weight.mul_(2),
    "its data": lambda self, x: self.second.weight.data.zero_(),
    "a row": lambda self, x: assign(self.second.weight[0], 0, 1.0),
    "new data": lambda self, x: setattr(self.second.bias, "data", x[0]),
    "in a child": lambda self, x: self.first(self.second.bias),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_an_offloaded_weight_is_an_error(write, mode, tmp_path):
    model = Pair(WRITES[write])
    model.first = Child(lambda self, x: x.zero_())
    bridge(on_disk(model, tmp_path))
    with (
        mode(),
        pytest.raises(OffloadError, match=r"writes to `Pair\.second\."),
    ):
        model(X)


@pytest.mark.parametrize(
    "code", [residual, lambda self, x: self.first(x) @ self.second.weight]
)
def test_an_offloaded_weight_is_frozen_or_its_gradient_is_an_error(code, tmp_path):
    with pytest.raises(OffloadError, match="gradient would be lost"):
        bridge(on_disk(Pair(code), tmp_path / "trained"))(X).sum().backward()
    model = Pair(code)
    model.second.requires_grad_(False)
    offloaded = bridge(on_disk(copy.deepcopy(model), tmp_path / "frozen"))
    for it in (model, offloaded):
        it(X).sum().backward()
    assert torch.equal(offloaded.first.weight.grad, model.first.weight.grad)


def test_what_is_no_module_is_refused():
    with pytest.raises(TypeError, match="bridge each model"):
        bridge("owner/name")
