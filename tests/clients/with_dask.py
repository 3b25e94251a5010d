"""dask-jobqueue, unchanged. Run it where loopback is the only network."""

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    options = {"dashboard_address": "127.0.0.1:0"}
    cluster = SLURMCluster(cores=1, memory="1GB", interface="lo", scheduler_options=options)
    with cluster, Client(cluster) as client:
        cluster.scale(2)
        client.wait_for_workers(2, timeout=90)
        assert client.submit(sum, client.map(abs, range(100))).result() == 4950
