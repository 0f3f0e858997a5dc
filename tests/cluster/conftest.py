import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.artifacts import built
from tests.cluster.node import Node


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    node = Node(folder := tmp_path_factory.mktemp("cluster"))
    with ThreadPoolExecutor() as pool:
        fetched = pool.submit(node.script, "fetch")
        (image,) = built("image")
        fetched.result()
    try:
        node.script("up", image)
        node.stage()
        yield node
    finally:
        node.script("down")
        shutil.rmtree(folder / "images")


@pytest.fixture(scope="session")
def installed(node):
    config = {"expect": {"gpus": 2}, "thresholds": {"boot_grace_seconds": 0}, "run": {"deadline": 60}}
    node.helm("install", config=config, report={"enabled": True})
    return node
