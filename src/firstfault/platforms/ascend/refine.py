"""Runs Huawei's procedure on what the log scan found. Every `explain` imports this, so the rest loads on demand."""

from firstfault.logs.job import Job

_OURS = ("ascend.", "acl.", "cann.", "hccl.", "torch-npu.")


def refine(job: Job) -> None:
    hits = [hit for hit in job.hits if hit.signature.id.startswith(_OURS)]
    if hits or any(source.platform == "ascend" for source in job.sources):
        from firstfault.platforms.ascend import procedure

        procedure.run(job, hits)
