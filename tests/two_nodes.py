"""Run by test_ray_cluster.py: one pipeline locally, and on two nodes whose workers are killed."""

import os
import signal
import socket
import subprocess
import tempfile
import uuid
from functools import partial
from pathlib import Path

import pandas as pd
import ray
from ray.cluster_utils import Cluster

import candidate_data
from candidate_data import Dataset
from candidate_data.execution import get_current_cluster, use_cluster

AUDIT_COLUMNS = ("label_score", "label_suspect", "suggested_label")


def record_call_and_kill_once(log, call_count):
    """In a worker: record the node, and kill the process once, after `call_count` calls."""
    (log / f"{ray.get_runtime_context().get_node_id()}.node").touch()
    (log / f"{uuid.uuid4()}.call").touch()
    if len(list(log.glob("*.call"))) >= call_count and not (log / "killed").exists():
        (log / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


class FaultInjectingCluster:
    """Wraps a cluster, and kills one worker in each `map` or `start_workers` call."""

    def __init__(self, cluster):
        self.cluster, self.logs = cluster, []

    def make_log_directory(self, kind):
        self.logs.append(Path(tempfile.mkdtemp(prefix=kind, dir=".")).absolute())
        return self.logs[-1]

    def map(self, work, tasks, device):
        if not tasks:
            return iter(())
        inject_fault = (
            partial(record_call_and_kill_once, self.make_log_directory("map"), 1)
            if len(self.logs) < 4
            else None
        )
        return self.cluster.map(
            lambda task: (inject_fault and inject_fault(), work(task))[1], tasks, device
        )

    def start_workers(self, factory):
        inject_fault = partial(record_call_and_kill_once, self.make_log_directory("serve"), 40)

        def make_faulty_worker():
            worker = factory()
            return lambda *arguments: (inject_fault(), worker(*arguments))[1]

        return self.cluster.start_workers(make_faulty_worker)


def run_pipeline(dataset, sandbox):
    crawled = candidate_data.crawl(dataset, endpoint=sandbox.endpoint, calls_per_hour=3.6e6)
    assert not crawled.incomplete, crawled.incomplete
    assert candidate_data.dedup(dataset, test="test", embed="none").duplicates > 0
    candidate_data.audit(dataset, embed="mobilenetv3-small")


def assert_model_work_requests_a_gpu(cluster):
    def describe_worker(task):
        return len(ray.get_gpu_ids()), os.getpid()

    gpu_counts, process_ids = zip(*cluster.map(describe_worker, range(4), "auto"), strict=True)
    assert gpu_counts == (1, 1, 1, 1)
    assert len(set(process_ids)) < 4  # A worker keeps its model from one task to the next.
    assert [count for count, _ in cluster.map(describe_worker, range(2), "cpu")] == [0, 0]


def main():
    assert [name for _, name in socket.if_nameindex() if is_interface_up(name)] == ["lo"]
    node = {"num_cpus": 1, "object_store_memory": 200 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node, num_gpus=1)  # To Ray, a GPU is only a number.
        cluster.wait_for_nodes()
        with candidate_data.sandbox(photos=1000, test_images=100, test_out="test") as sandbox:
            run_pipeline(Dataset("local"), sandbox)
            with (
                candidate_data.on_ray(cluster.address),
                use_cluster(FaultInjectingCluster(get_current_cluster())),
            ):
                logs = get_current_cluster().logs
                run_pipeline(Dataset("distributed"), sandbox)
                assert_model_work_requests_a_gpu(get_current_cluster().cluster)
    finally:
        cluster.shutdown()

    assert {log.name[:3] for log in logs if (log / "killed").exists()} == {"map", "ser"}
    assert len({file.name for log in logs for file in log.glob("*.node")}) == 2
    local, distributed = Dataset("local"), Dataset("distributed")
    # Embeddings are computed in batches, and their last digits depend on the batch.
    exact = [column for column in local.to_pandas() if column not in AUDIT_COLUMNS]
    pd.testing.assert_frame_equal(local.to_pandas()[exact], distributed.to_pandas()[exact])
    pd.testing.assert_frame_equal(local.overlaps(), distributed.overlaps())
    scores = local.to_pandas()["label_score"], distributed.to_pandas()["label_score"]
    pd.testing.assert_series_equal(*scores, atol=0.05)


def is_interface_up(interface):
    return "UP" in subprocess.check_output(["ip", "-brief", "link", "show", interface], text=True)


if __name__ == "__main__":
    main()
