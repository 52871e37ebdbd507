"""The properties of an event, or of a log's line, that code tests."""

from firstfault.model.cause import Word


class Tag(Word):
    """A signature lists its own under `tags`, and a rule may name any of them."""

    # What the error is
    STICKY = "sticky"  # a kernel's fault, after which every call in the process fails
    ASYNCHRONOUS = "asynchronous"  # reported by a later call than the one that caused it
    NULL_POINTER = "null-pointer"  # a kernel used a null pointer
    EXCEPTION = "exception"  # a Python exception
    NO_TRACEBACK = "no-traceback"  # an exception that was printed without its traceback
    NCCL_REASON = "nccl-reason"  # the warning that says why an NCCL call failed
    OWN_WORDS = "own-words"  # a program's own wording, recognised only by its ordinary words
    OWN_VERDICT = "own-verdict"  # the program's own report of a bad result, which counts even if it exits 0
    METRIC = "metric"  # a reading of a loss or gradient norm that is not finite
    GRADIENT_NORM = "gradient-norm"  # a metric in which only the gradient norm is not finite, as in a skipped step
    DIVERGENT_BARRIER = "divergent-barrier"  # only some threads of a block reach a barrier
    LOST_UPDATE = "lost-update"  # a race in which several threads both read and write one place
    # How little it says
    DEFAULT = "default"  # the cause is only what such a line usually means, so it is inferred
    BARE_DEATH = "bare-death"  # a signal or exit code, with no reason
    VAGUE = "vague"  # a device or library error that many things cause
    CATCH_ALL = "catch-all"  # an exception or error whose type says nothing
    VICTIM = "victim"  # lost a peer, or waited for one
    LAST_RESORT = "last-resort"  # shown only if it is the first fault
    CAPPED = "capped"  # the result stopped at its limit, so it is neither whole nor a failure
    # Whether the job can outlive it
    PROBE = "probe"  # a search for something that the program may do without
    AT_EXIT = "at-exit"  # harmless once the job has finished
    LASTING = "lasting"  # the job cannot recover, however many lines follow
    # How a process ended
    ENDED = "ended"  # the line shows that a process or the job is dead
    EXIT = "exit"  # a failing exit status
    DEATH = "death"  # a death by signal that `run` saw
    SIGNALLED = "signalled"  # a death by signal that a log reports
    FROM_OUTSIDE = "from-outside"  # a signal that was sent to the job from outside
    SCHEDULER = "scheduler"  # the scheduler ended the job
    OUT_OF_MEMORY_KILL = "out-of-memory-kill"  # the host's out-of-memory killer ended a process
    CLEARING_UP = "clearing-up"  # a launcher ends the other processes
    # Lines that are no errors
    START = "start"  # a job or a step of it begins
    NEW_RUN = "new-run"  # the program begins again, so what came before is another run
    PROMPT = "prompt"  # a shell's prompt: the command above has ended
    READY = "ready"  # the program has started up, so it handled the errors above
    FAILED_REQUEST = "failed-request"  # the error that follows failed a request, though the server goes on
    WAITING = "waiting"  # the program waits or retries, so a log that ends here shows a stall
    HEADLINE = "headline"  # belongs in the headline even of a job that went on, as a fall-back to the CPU does
    RESULT = "result"  # a result, which shows that the work was done
    RECOVERY = "recovery"  # the program says that it handles the error above
    FALLBACK = "fallback"  # it goes on without the device
    IN_WORDS = "in-words"  # a finish that a batch script may print whether or not its command failed
    NOT_PROGRESS = "not-progress"  # looks like progress, but shows no work
    QUOTATION = "quotation"  # the match only quotes an error, and is removed before others are tried
