"""Each running job's transport and bytes. The label is `job_id`, since `job` is Prometheus's own."""

from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.outputs.metrics.series import Metric, Series
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.traffic.libraries import libraries_of, tcp_bytes_of, transport_of
from hostcheck.rules.views.traffic.routes import WAYS, Traffic, total_bytes

TRANSPORT = Metric("hostcheck_job_transport", "How a running job's bytes go between hosts.")
LIBRARY_TRANSPORT = Metric("hostcheck_job_library_transport", "How the bytes of one library of a job go between hosts.")
TCP_BYTES = Metric("hostcheck_job_tcp_bytes_total", "Bytes on a job's open TCP connections between ranks, both ways.")
RDMA_BYTES = Metric("hostcheck_job_rdma_bytes_total", "Bytes on the rails that only this job holds, both ways.")


def job_series(views: Views) -> Iterator[Series]:
    traffic = views[Traffic]
    for name, each in traffic.by_id.items():
        yield TRANSPORT(1, job_id=name, transport=transport_of(each))
        for own in libraries_of(each):
            yield LIBRARY_TRANSPORT(1, job_id=name, library=own.library, transport=own.transport)
        yield TCP_BYTES(tcp_bytes_of(each), job_id=name)
        if each.rails.known and not any(map(traffic.is_shared, each.rails.value)):
            totals = [total_bytes(views[Host], rail, way) for rail in each.rails.value for way in WAYS]
            if all(total.known for total in totals):
                yield RDMA_BYTES(sum(total.value for total in totals), job_id=name)
