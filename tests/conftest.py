import os
import signal

import pytest

from rsisr.nets.catalog import model_names

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_WAIT_POLICY"] = "passive"  # spinning threads crawl on a busy machine
# A script's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=model_names())
def model(request):
    """The name of each shipped model."""
    return request.param
