"""A tensor that outlives a bridged call stays one value with its copy. Each script is compared with one device."""

import copy
import ctypes
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from shard_lint import LostWriteError, OffloadError, bridge
from shard_lint._bridge import sides
from shard_lint._check.dispatch import dispatched
from test_bridge import APART, Child, Pair, X, gradients, on_disk, split

MODES = [torch.no_grad, torch.inference_mode, torch.enable_grad]
KEEPS = {
    "itself": lambda x: x,
    "a view": lambda x: x[1:],
    "detached": lambda x: x.detach(),
}


def layer():
    """A whole layer that runs the step that it is given."""
    return Child(lambda self, step, *args: step(self, *args))


def keep(self, x):
    self.kept = x


def read(self):
    return self.kept * self.inner.bias


def write(self):
    self.kept.add_(self.inner.bias)


def assert_as_on_one_device(code, call=lambda model, x: model(x)):
    model = Pair(code, layer())
    expected = call(copy.deepcopy(model), X.clone())
    assert torch.equal(split(bridge(model), call=call), expected)


@pytest.fixture
def apart():
    """Gives a bridged copy of a model and an input, on virtual GPUs until the test ends."""
    with ExitStack() as stack:

        def dispatch(model):
            run = stack.enter_context(dispatched(bridge(model), APART))
            return run.model, run.given(X)

        yield dispatch


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("given", KEEPS)
@pytest.mark.parametrize("kept", KEEPS)
def test_writes_pass_both_ways_between_a_caller_and_what_a_layer_keeps(
    kept, given, mode
):
    def code(self, x):
        hidden = self.first(x).repeat(2, 1)
        self.second(lambda self, x: keep(self, KEEPS[kept](x)), KEEPS[given](hidden))
        hidden[-1].mul_(3)
        seen = self.second(read)
        self.second(write)
        return torch.cat([seen, hidden])

    with mode():
        assert_as_on_one_device(code)


def dropped_after_a_write(self, x):
    self.second(keep, hidden := self.first(x))
    hidden.add_(self.first.bias)
    del hidden
    return self.second(read)


def written_through_data(self, x):
    self.second(keep, hidden := self.first(x))
    hidden.data.add_(1)
    return self.second(read)


def written_by_a_function(self, x):
    self.second(keep, hidden := self.first(x))
    torch.nn.functional.relu(hidden, inplace=True)
    return self.second.kept + 0


def written_by_the_layer(self, x):
    self.second(keep, hidden := self.first(x))
    self.second(write)
    return hidden * 2


def returned(self, x):
    hidden = self.first(x)
    same = self.second(lambda self, x: x[0], hidden)
    same += 1
    hidden *= 2
    return hidden + same


def given_again(self, x):
    self.second(keep, hidden := self.first(x))
    return self.second(lambda self, x: (x.add_(1), read(self))[1], hidden) + hidden


def saved_for_the_gradient(self, x):
    result = self.second(lambda self, x: self.inner(x), hidden := self.first(x))
    hidden.requires_grad_(torch.is_grad_enabled()).data.add_(1)
    return result


SCRIPTS = [
    saved_for_the_gradient,
    dropped_after_a_write,
    written_through_data,
    written_by_a_function,
    written_by_the_layer,
    returned,
    given_again,
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("code", SCRIPTS)
def test_values_are_those_of_one_device(code, mode):
    with mode():
        assert_as_on_one_device(code)


@pytest.mark.parametrize("code", SCRIPTS)
def test_gradients_are_those_of_one_device(code, apart):
    model = Pair(code, layer())
    expected = gradients(copy.deepcopy(model), X.clone())
    torch.testing.assert_close(gradients(*apart(model)), expected, check_device=False)


UNCOUNTED = {
    "data": lambda x: x.data.add_(1),
    "data of a view": lambda x: x[1:].data.mul_(2),
    "numpy": lambda x: x.detach().numpy().fill(3),
    "address": lambda x: ctypes.memset(x.data_ptr(), 0, x.element_size()),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("how", UNCOUNTED)
@pytest.mark.parametrize("calls_later", [0, 1])
def test_a_layer_writes_to_its_argument_in_a_way_that_torch_does_not_count(
    how, calls_later, mode
):
    def code(self, x):
        hidden = self.first(x)
        if calls_later:
            self.second(keep, hidden)
            self.second(lambda self: (UNCOUNTED[how](self.kept), None)[1])
        else:
            self.second(lambda self, x: (UNCOUNTED[how](x), None)[1], hidden)
        return hidden * 2

    with mode():
        assert_as_on_one_device(code)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("how", UNCOUNTED)
def test_a_layer_and_the_user_write_to_a_result_in_a_way_that_torch_does_not_count(
    how, mode
):
    def call(model, x):
        model((lambda self, x: keep(self, x * 2), x))
        state = model((lambda self, x: self.kept, x))
        model((lambda self: (UNCOUNTED[how](self.kept), None)[1],))
        seen = state.clone()
        state.data.sub_(5)
        return seen + model((lambda self, x: read(self), x))

    with mode():
        assert_as_on_one_device(steps, call)


@pytest.mark.parametrize("mode", MODES)
def test_arguments_that_are_only_read_are_never_compared(mode, apart, monkeypatch):
    compared = []
    monkeypatch.setattr(sides, "is_same", lambda *both: not compared.append(both))
    model, x = apart(Pair(steps, layer()))
    with mode():
        results = [model((lambda self, x: x * self.inner(x), x)) for _ in range(3)]
    assert len(results) == 3 and not compared


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_view_of_what_a_layer_has_is_a_view_there_too(mode):
    def step(self, x, row):
        row.add_(1)
        return self.kept + x

    def code(self, x):
        self.second(keep, hidden := self.first(x))
        return self.second(step, hidden.view(2, 4), hidden[1]) + hidden

    with mode():
        assert_as_on_one_device(code)


@pytest.mark.parametrize("mode", MODES[:2])
def test_layers_on_two_devices_keep_one_tensor(mode):
    def code(self, x):
        for part in (self.second, self.third):
            part(keep, x)
        self.second(write)
        return self.third(read)

    model = Pair(lambda self, x: code(self, x * 2), layer())
    model.third = layer()
    with mode():
        expected = copy.deepcopy(model)(X)
        found = split(bridge(model), {"first": 0, "second": 1, "third": 2})
    assert torch.equal(found, expected)


def steps(self, arguments):
    return self.second(*arguments)


@pytest.mark.parametrize("mode", MODES)
def test_the_user_writes_to_an_input_or_a_result_between_calls(mode):
    def call(model, x):
        model((keep, x))
        x.add_(1)
        seen = model.second(read).to(x.device)
        model((lambda self, x: keep(self, x * 2), x))
        state = model((lambda self, x: self.kept, x))
        state.mul_(3)
        model((write,))
        return seen + state

    with mode():
        assert_as_on_one_device(steps, call)


def test_a_later_call_may_be_on_another_thread(apart):
    model, x = apart(Pair(steps, layer()))
    model((keep, x))
    with ThreadPoolExecutor(1) as threads:
        threads.submit(model, (write,)).result()
    assert model.second.kept is not x
    assert torch.equal(x, X + model.second.inner.bias)


def test_a_copy_of_the_model_has_links_of_its_own(apart):
    model, x = apart(Pair(steps, layer()))
    model.state = x
    model((keep, model.state[0]))
    other = copy.deepcopy(model)
    other.state.add_(1)
    bias = model.second.inner.bias
    assert torch.equal(other((read,)), (X[0] + 1) * bias)
    assert torch.equal(model((read,)), X[0] * bias)


def test_memory_is_freed_when_the_model_and_the_user_drop_it(apart):
    seen = []

    def note(tensor):
        seen.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    model, x = apart(Pair(steps, layer()))
    with torch.no_grad():
        result = model((lambda self, x: note(self.inner(note(x)))[0], x))
    assert [it() for it in seen] == [None, None] and result.shape == (4,)

    hidden = model.first(x)
    result = model((lambda self, x: note(self.inner(x).exp()).sin(), hidden))
    del result, hidden
    assert seen[-1]() is None

    model = copy.deepcopy(model)
    model((lambda self, x: keep(self, note(x)), x))
    del model
    gc.collect()
    assert seen[-1]() is None


def both_write(model, x):
    model((keep, x))
    model.second.kept.add_(1)
    x.mul_(2)
    model((read,))


def overlapping(model, x):
    model.second(lambda self, a, b: a.add_(1) + b, x[0, :3], x[0, 1:])


def reshaped(model, x):
    model((keep, x))
    x.unsqueeze_(0)
    model((read,))


def history_dropped(model, x):
    model.second(keep, hidden := model.first(x))
    hidden.mul_(2)
    del hidden
    model((read,))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (both_write, "both wrote"),
        (overlapping, "another view"),
        (reshaped, "shape"),
        (history_dropped, "gradient"),
    ],
)
def test_a_write_that_cannot_be_carried_is_an_error_once(call, cause, apart):
    model, x = apart(Pair(steps, layer()))
    with pytest.raises(LostWriteError, match=rf"`Child` .*{cause}.*\.clone\(\)"):
        call(model, x.clone())
    assert torch.equal(model((lambda self, x: x + 1, x)), X + 1)


def test_a_layer_may_write_to_views_that_do_not_overlap():
    def code(self, x):
        hidden = self.first(x)
        self.second(lambda self, a, b: (a.add_(1), b.mul_(2)), *hidden.chunk(2, -1))
        return hidden

    with torch.no_grad():
        assert_as_on_one_device(code)


def test_a_later_write_to_a_kept_offloaded_weight_is_an_error(tmp_path):
    def code(self, x):
        self.first(keep, self.second.bias)
        self.first(write)

    model = Pair(code)
    model.first = layer()
    with torch.no_grad(), pytest.raises(OffloadError, match=r"second\.bias"):
        bridge(on_disk(model, tmp_path))(X)
