"""Pick the lines of the kernel's log that concern this job."""

from firstfault.model.cause import ENDS_A_KERNEL, Cause
from firstfault.model.event import Event, Findings, Role, Witness
from firstfault.model.fault import Note
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.process_tree import Tree

_ONE_PROCESS = (Cause.HOST_CRASH, Cause.HOST_OUT_OF_MEMORY, Cause.KILLED)


def concerning(run: SavedRun, events: list[Event], tree: Tree, own: Findings) -> Findings:
    """Keep the kernel log's lines about this job, and drop those about other jobs on the machine.

    `own` is what the job's recordings and output show.
    """
    findings = Findings()
    if not _may_add_a_kernels_fault(run, own):
        events = [event for event in events if event.fault.cause not in ENDS_A_KERNEL]
    for event in events:
        fault = event.fault
        if fault.pid is not None and run.kernel_pids:
            if fault.pid == run.pid or fault.pid in tree.pids:
                if fault.cause in _ONE_PROCESS and event.role is Role.FAULT:
                    event.role = Role.ERROR  # a job can outlive one of its processes
                findings.events.append(event)
        elif fault.pid is None and fault.cause not in _ONE_PROCESS and tree.device_users:
            event.role = Role.ERROR
            event.evidence = [*event.evidence, Note("the kernel logged this while the job ran, and names no process")]
            findings.events.append(event)
        elif run.exit_status != 0 and (tree.device_users or fault.cause in _ONE_PROCESS):
            text = f"the kernel logged this meanwhile, of this job or another: {fault.summary}"
            findings.warnings.append(Note(text, log=fault.log, count=event.count))
    return findings


def _may_add_a_kernels_fault(run: SavedRun, own: Findings) -> bool:
    """A driver logs these under whichever process took the interrupt, so even our own pid proves nothing.

    Such a fault ruins its context: if it was ours, then the recorder saw it, or the output says so.
    """
    witnesses = {event.witness for event in own.events if event.fault.cause in ENDS_A_KERNEL}
    return bool(run.exit_status) and Witness.RECORDER not in witnesses and bool(witnesses or own.gaps)
