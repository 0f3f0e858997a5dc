import pytest

from hostcheck.rules import engine
from tests.builder import gpu_server
from tests.rules import recorded


@pytest.fixture
def server():
    return gpu_server(4)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Collects the outcome of each run of the rules, whose last step is `apply_policy`."""
    outcomes, apply_policy = recorded.outcomes, engine.apply_policy
    outcomes.clear()

    def apply_and_note(*arguments):
        outcomes.append(apply_policy(*arguments))
        return outcomes[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "apply_policy", apply_and_note)
        result = yield
    recorded.assert_as_recorded(item)
    return result


def pytest_sessionfinish():
    recorded.write_updates()
