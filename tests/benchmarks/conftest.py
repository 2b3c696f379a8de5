import pytest


@pytest.fixture
def one_torch_thread():
    """Tiny operations gain nothing from threads, and on a busy machine they wait for each other."""
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
