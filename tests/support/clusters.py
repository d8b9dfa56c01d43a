"""Real workers and ranks, on this machine alone."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from conftest import import_framework
from programs import require_program

import autotune as at


@contextmanager
def local_client(threads_per_worker=1):
    distributed = import_framework("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=threads_per_worker,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=None,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def mpirun(ranks, *arguments, **variables):
    """Runs Python with these arguments, and gives the last line that it printed."""
    import_framework("mpi4py")
    require_program("mpirun")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(at.__file__).parents[1]), *sys.path]),
        # Open MPI: any user, more ranks than cores, and shared memory for a network.
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMPI_MCA_btl": "^tcp,openib",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        **variables,
    }
    command = ["mpirun", "-n", str(ranks), sys.executable, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]
