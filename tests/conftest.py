import gc
import os
from importlib.util import find_spec

import pytest
import torch
from hypothesis import HealthCheck, settings

from rational_info.kernels import primitive
from rational_info.labels import losses

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device to test on, such as cuda")


def pytest_configure(config):
    if config.getoption("--device") == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(params=["automatic", "plain", "fused", "interpreted"])
def path(request, device, monkeypatch):
    """Runs a test on each path of the primitive, whatever the size of its input."""
    if request.param != "automatic":
        monkeypatch.setattr(losses.InformationLoss, "_native_is_exact", lambda *_: False)
    if request.param == "plain":
        monkeypatch.setattr(primitive, "_load", lambda _: None)
    if request.param == "interpreted":
        if device.type != "cpu" or not find_spec("triton"):
            pytest.skip("Triton's interpreter stands in for a GPU, and needs Triton")
        from rational_info.kernels import gpu

        monkeypatch.setattr(primitive, "_load", lambda _: gpu)
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def no_collector(monkeypatch):
    """Leaves alive whatever a cycle of references holds."""
    monkeypatch.setattr(gc, "collect", lambda: 0)
    gc.disable()
    yield
    gc.enable()
