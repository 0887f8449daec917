"""A real Dask cluster that binds nothing but the loopback interface."""

from distributed import LocalCluster


def on_loopback(workers, **options):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        processes=True,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
        **options,
    )
