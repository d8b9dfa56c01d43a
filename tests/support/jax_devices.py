"""The fixture that runs a test on each of XLA's platforms."""

import pytest
from conftest import require

import autotune as at


@pytest.fixture(params=["cpu", "cuda"])
def xla(request, jax):
    """JAX, with that platform as its default, and kernels that do not tune unless they say so."""
    require(request.param)
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError as error:
        pytest.skip(str(error))
    with jax.default_device(device), at.configure(tune=False):
        yield jax
