import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import Cluster

for name in [name for name in os.environ if name.startswith("ROTA_")]:
    del os.environ[name]


@pytest.fixture
def new_cluster(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Cluster]:
    """A home in which nothing has been started."""
    cluster = Cluster(tmp_path)
    monkeypatch.setenv("ROTA_HOME", str(cluster.home))
    monkeypatch.chdir(tmp_path)
    yield cluster
    cluster.destroy()


@pytest.fixture
def cluster(new_cluster: Cluster) -> Cluster:
    """A cluster of one node, with four CPUs."""
    return new_cluster.up()
