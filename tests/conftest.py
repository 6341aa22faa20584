import os

import pytest

from rsisr.nets.catalog import model_names

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_WAIT_POLICY"] = "passive"  # spinning threads crawl on a busy machine


@pytest.fixture(params=model_names())
def model(request):
    """The name of each shipped model."""
    return request.param
