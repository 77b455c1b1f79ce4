import os

import pytest

pytest_plugins = ["tests.brokers"]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use one more worker than cores, because tests of brokers, daemons and pages often wait."""
    return (os.process_cpu_count() or 1) + 1
