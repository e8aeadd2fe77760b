import pytest
import torch
from thinker import save_thinker


@pytest.fixture(scope="package")
def thinker(tmp_path_factory):
    """The folder of the tiny model."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more only get in each other's way at this size
    folder = tmp_path_factory.mktemp("thinker")
    save_thinker(folder)
    yield folder
    torch.set_num_threads(threads)
