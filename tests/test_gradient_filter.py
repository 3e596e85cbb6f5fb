import copy

import lightning
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import rational_info as ri

SAMPLES = 12


def frozen(layer, name):
    getattr(layer, name).requires_grad_(False)
    return layer


def with_statistics(layer):
    layer.running_mean.normal_(), layer.running_var.uniform_(0.5, 2)
    return layer.eval()


BODIES = {
    "linear": lambda: ((5,), [nn.Linear(5, 4), nn.ReLU(inplace=True)]),
    "frozen": lambda: ((5,), [frozen(nn.Linear(5, 4), "weight"), nn.Tanh(), frozen(nn.Linear(4, 4), "bias")]),
    "tokens": lambda: ((3, 5), [nn.Linear(5, 4), nn.ReLU(inplace=True), nn.LayerNorm(4), nn.RMSNorm((3, 4))]),
    "conv1d": lambda: ((2, 9), [nn.Conv1d(2, 4, 3, padding="same", dilation=2), nn.ReLU(True), nn.GroupNorm(2, 4)]),
    "conv2d": lambda: (
        (4, 7, 8),
        [
            nn.Conv2d(4, 6, (3, 2), (2, 1), 1, groups=2, padding_mode="reflect").to(memory_format=torch.channels_last),
            with_statistics(nn.BatchNorm2d(6)),
            nn.ReLU(inplace=True),
            nn.Conv2d(6, 2, 2, bias=False),
        ],
    ),
    "conv3d": lambda: ((2, 3, 4, 5), [nn.Conv3d(2, 2, (2, 3, 2), stride=2, padding=(0, 1, 1)), nn.Tanh()]),
}


def problem(name, device, dtype=torch.float64):
    shape, layers = BODIES[name]()
    inputs, body = torch.randn(SAMPLES, *shape), nn.Sequential(*layers, nn.Flatten())
    model = nn.Sequential(*body, nn.Linear(body(inputs).shape[1], 3)).to(device, dtype)
    return model, inputs.to(device, dtype), torch.randint(3, (SAMPLES,), device=device)


def parameters(module):
    return [each for each in module.parameters() if each.requires_grad]


def flat(tensors):
    return torch.cat([each.flatten() for each in tensors])


def filtered_loss(model, inputs, target, **options):
    with ri.GradientFilter(model, **options) as filtered:
        return filtered(F.cross_entropy(model(inputs), target, reduction="none"))


def dense_formula(model, part, inputs, target, threshold):
    """The slides' form, with the parameters × parameters second moment of gradients taken one sample at a time."""
    losses = F.cross_entropy(model(inputs), target, reduction="none")
    rows = torch.stack([flat(torch.autograd.grad(loss, parameters(part), retain_graph=True)) for loss in losses])
    moments, directions = torch.linalg.eigh(rows.T @ rows / len(rows))
    errors, mean = (moments.clamp(min=0) / len(rows)).sqrt(), directions.T @ rows.mean(0)
    return directions @ (mean.sign() * (mean.abs() - threshold * errors).clamp(min=0))


@pytest.mark.parametrize("per_layer", [False, True])
@pytest.mark.parametrize("name", BODIES)
def test_it_equals_the_dense_formula(name, per_layer, device):
    model, inputs, target = problem(name, device)
    parts = filter(parameters, model) if per_layer else [model]
    expected = flat(dense_formula(model, part, inputs, target, 0.8) for part in parts)
    loss = filtered_loss(model, inputs, target, threshold=0.8, per_layer=per_layer)
    loss.backward()
    assert expected.norm() > 0.01
    torch.testing.assert_close(flat(each.grad for each in parameters(model)), expected)
    torch.testing.assert_close(loss, F.cross_entropy(model(inputs), target))


def test_orthogonal_gradients_go_and_identical_ones_stay(device):
    model = nn.Linear(16, 1, bias=False, device=device)
    for inputs, kept in (torch.arange(1.0, 17).diag(), 0), (torch.ones(16, 16), 0.75):
        with ri.GradientFilter(model) as filtered:
            (gradient,) = torch.autograd.grad(filtered(model(inputs.to(device))[:, 0]), model.weight)
        torch.testing.assert_close(gradient.cpu(), torch.full((1, 16), float(kept)))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW, torch.optim.LBFGS])
def test_a_threshold_of_zero_trains_as_without_the_filter(optimizer, device):
    model, inputs, target = problem("conv1d", device)
    twin = copy.deepcopy(model)

    def step(model, loss):
        def closure():
            model.zero_grad()
            (value := loss()).backward()
            return value

        optimizer(model.parameters(), lr=0.05).step(closure)

    step(model, lambda: filtered_loss(model, inputs, target, threshold=0))
    step(twin, lambda: F.cross_entropy(twin(inputs), target))
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=1e-5, rtol=1e-5)


def test_under_lightning(device):
    class Module(lightning.LightningModule):
        def forward(self, inputs):
            return self.network(inputs)

        def training_step(self, batch):
            return filtered_loss(self, *batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    module = Module()
    module.network, inputs, target = problem("linear", "cpu")
    expected = flat(parameters(module)) - dense_formula(module, module, inputs, target, 1)
    trainer = lightning.Trainer(accelerator=device.type, devices=1, max_steps=1, precision=64, barebones=True)
    trainer.fit(module, DataLoader(TensorDataset(inputs, target), SAMPLES))
    torch.testing.assert_close(flat(parameters(module)).cpu(), expected)


def test_under_autocast(device):
    model, inputs, target = problem("conv3d", device, torch.float32)
    expected = dense_formula(model, model, inputs, target, 0.5)
    with torch.autocast(device.type, torch.bfloat16):
        loss = filtered_loss(model, inputs, target, threshold=0.5)
    loss.backward()
    assert (flat(each.grad for each in parameters(model)) - expected).norm() < 0.1 * expected.norm()


def test_an_overflow_reaches_the_gradients(device):
    model, inputs, target = problem("linear", device)
    inputs[0] = torch.inf
    filtered_loss(model, inputs, target).backward()
    assert not model[0].weight.grad.isfinite().all()


def test_it_leaves_no_hook_and_needs_no_gradient():
    model, inputs, target = problem("linear", "cpu")
    with torch.no_grad():
        torch.testing.assert_close(filtered_loss(model, inputs, target), F.cross_entropy(model(inputs), target))
    assert not any(layer._forward_hooks for layer in model.modules())


def tied():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    return [first, second]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [nn.Linear(4, 4), nn.BatchNorm1d(4, affine=False)], r"'1' \(BatchNorm1d\) mixes the samples"),
        (lambda: [nn.PReLU()], r"'0' \(PReLU\) has parameters that the gradient filter cannot follow"),
        (lambda: [nn.utils.spectral_norm(nn.Linear(4, 4))], "cannot follow"),
        (lambda: [nn.Linear(4, 4)] * 2, "other than through one call"),
        (tied, "'0.weight' other than through one call"),
        (lambda: [nn.Unflatten(0, (2, 3)), nn.Linear(4, 4), nn.Flatten(0, 1)], "2 rows for 6 losses"),
    ],
)
def test_layers_that_it_cannot_follow(layers, message):
    with pytest.raises(ValueError, match=message):
        filtered_loss(nn.Sequential(*layers()), torch.randn(6, 4), torch.zeros(6).long())


def test_misuse():
    model, inputs = nn.Linear(4, 1), torch.randn(6, 4)
    early = model(inputs)[:, 0]
    with ri.GradientFilter(model) as filtered:
        with pytest.raises(ValueError, match="in the `with` block"):
            filtered(early)
        with pytest.raises(ValueError, match="add any penalty after"):
            filtered(model(inputs)[:, 0] + model.weight.square().sum())
        with pytest.raises(ValueError, match='reduction="none"'):
            filtered(model(inputs).mean())
    with pytest.raises(ValueError, match="threshold"):
        ri.GradientFilter(model, -1)


def test_an_input_changed_in_place_is_refused(device):
    """Circular padding, like autocast, copies the input, so autograd itself has no objection."""
    layer = nn.Conv1d(2, 2, 3, padding=1, padding_mode="circular", device=device)
    hidden = torch.randn(6, 2, 5, device=device)
    with ri.GradientFilter(layer) as filtered:
        hidden += layer(hidden)
        with pytest.raises(ValueError, match="changed in place"):
            filtered(hidden.square().mean((1, 2)))
