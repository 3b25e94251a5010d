"""JupyterHub's SlurmSpawner, unchanged. It starts a stand-in for a user's server, polls it and stops it."""

import asyncio
import getpass
from pathlib import Path

from batchspawner import SlurmSpawner
from jupyterhub import orm
from jupyterhub.objects import Hub
from jupyterhub.user import User

HERE = Path.cwd()


async def report_port(spawner: SlurmSpawner) -> None:
    """A real server tells the hub its port once it runs."""
    while not (HERE / "started").exists():
        await asyncio.sleep(0.1)
    spawner.port = 8888


async def main() -> None:
    server = HERE / "server"
    server.write_text('#!/bin/sh\necho "$JUPYTERHUB_USER $SLURM_CPUS_PER_TASK" >new; mv new started; exec sleep 600\n')
    server.chmod(0o755)
    database = orm.new_session_factory("sqlite:///:memory:")()
    record = orm.User(name=getpass.getuser())
    database.add(record)
    database.commit()
    spawner = SlurmSpawner(
        user=User(record, {"db": database}), db=database, hub=Hub(), cmd=["unused"],
        batchspawner_singleuser_cmd=str(server), exec_prefix="",
        req_homedir=str(HERE), req_nprocs="1", req_memory="200M", req_runtime="10",
    )
    spawner.env_keep = ["PATH", "ROTA_HOME", "TEST_FOLDER"]
    (host, port), _ = await asyncio.gather(spawner.start(), report_port(spawner))
    assert (host, port) == ("local", 8888), (host, port)
    assert (HERE / "started").read_text() == f"{getpass.getuser()} 1\n"
    assert await spawner.poll() is None
    await spawner.stop()
    assert await spawner.poll() == 1


asyncio.run(main())
