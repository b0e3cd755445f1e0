"""Options must be declared here at the top, where pytest looks before it reads them."""

from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--rig", type=Path, help="run only the contract tests, on this rig file")
    parser.addoption("--plan", type=Path, help="the sweep for --rig; default: plan.toml beside it")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--rig"):
        items[:] = [item for item in items if item.path.name == "test_contracts.py"]
