import pytest
from serving.server import Server
from serving.traffic import CHEAP_RUN_FILE


@pytest.fixture
def serve(tmp_path):
    """Start `serve` on the directory `service`, by default with a linear regression."""
    servers = []

    def start_server(*options, run_file=CHEAP_RUN_FILE):
        if run_file:
            (tmp_path / "config.yaml").write_text(run_file)
            options = ("--config", tmp_path / "config.yaml", *options)
        servers.append(Server(tmp_path / "service", *options))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()
