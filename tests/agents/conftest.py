"""Each test here has a parameter `setup`, by which `--agent` selects."""


def pytest_addoption(parser):
    parser.addoption("--agent", action="append", help="Test only this agent. It can be repeated.")


def pytest_collection_modifyitems(config, items):
    if agents := config.getoption("--agent", None):
        items[:] = [item for item in items if item.callspec.params["setup"].agent in agents]
