"""Three replicas in two processes, for cluster_test.sh. An argument makes process 1 raise."""

import sys

import pardev


def own_share(x: pardev.Tensor) -> tuple[int, object]:
    return pardev.replica(), x.tolist()


def main() -> None:
    with pardev.Cluster(seconds=20) as cluster:
        mirror = cluster.parallel(["cpu:0"] * (cluster.rank + 1))
        if len(sys.argv) > 1 and cluster.rank == 1:
            raise RuntimeError(sys.argv[1])
        with pardev.Trace() as trace, mirror:
            x = pardev.shard([1.0, 2.0, 3.0, 4.0])
            total = pardev.Variable(pardev.allreduce(x.sum()))
        pardev.save_checkpoint("model", {"total": total})
        whole = cluster.gather_trace(trace)
        if whole:
            whole.write("trace.json")
        shares = mirror.run(own_share, x)
        place = f"{cluster.rank} of {cluster.size}, {mirror.first_replica} of {mirror.replicas}"
        sys.stdout.write(f"{place}: {total.item()} {shares}\n")


main()
