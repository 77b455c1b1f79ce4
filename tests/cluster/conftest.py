"""The tests that need Ray or PostgreSQL are collected only under `run.sh`, which isolates them from the network."""

import os

import pytest

collect_ignore = [] if os.environ.get("CLUSTER_TESTS") == "isolated" else ["test_postgres.py", "test_ray.py"]


# `servers` is imported lazily, because it needs packages of the `cluster` extra.
@pytest.fixture(scope="session")
def postgres():
    from tests.cluster.servers import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    from tests.cluster.servers import RayCluster

    with RayCluster(tmp_path_factory.mktemp("ray")) as nodes:
        yield nodes
