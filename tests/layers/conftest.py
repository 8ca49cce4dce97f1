import warnings

import pytest

import profnb


@pytest.fixture(scope="session")
def real(data):
    """Opens a capture of the shared data."""

    def opened(name, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", profnb.ProfnbWarning)
            return profnb.open(data / name, **options)

    return opened
