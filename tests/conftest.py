import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests never reach the network: TFDS would otherwise probe for a metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The tests' programs are tiny, so compiling them costs far more than running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """Keeps the tests out of the user's cache. JAXCAP_TEST_CACHE reuses one between test runs."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    path = os.environ.get("JAXCAP_TEST_CACHE") or str(shared / "cache")
    os.environ["JAXCAP_CACHE"] = path
    return Path(path)


@pytest.fixture(scope="session")
def real_data():
    """Public data sets beside the checkout. Tests that ask for them skip when they are absent."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the real data sets")
    return path
