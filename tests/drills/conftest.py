import resource

import pytest

from tests.drills.deployment import Deployment

pytest.register_assert_rewrite("tests.drills.actors", "tests.drills.traffic")

_findings = []
_deployments = []


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    with Deployment(tmp_path_factory.mktemp("deployment")) as deployment:
        _deployments.append(deployment.start())
        yield deployment


@pytest.fixture(scope="session")
def summary():
    """Lines to print at the end."""
    return _findings


@pytest.fixture
def report(request, summary):
    return lambda line: summary.append(f"{request.node.name.removeprefix('test_')}: {line}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    result = yield
    if result.failed and "deployment" in item.fixturenames and _deployments:
        for server in _deployments[0].replicas:
            result.sections.append((f"output on port {server.port}", server.process.output[-1500:]))
    return result


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("measured")
    for line in _findings:
        terminalreporter.line(line)
