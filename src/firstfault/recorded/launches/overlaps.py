"""Find the launch on another stream that was writing a launch's buffer at the same time."""

from bisect import bisect_left

from firstfault.runfolder.launch_trace import LaunchTrace, TracedBuffer, TracedLaunch


def rival_writer(trace: LaunchTrace, buffer: TracedBuffer) -> tuple[TracedLaunch, TracedBuffer] | None:
    """Return the buffer's rival launch, with its own view of the buffer, if it changed it."""
    at = bisect_left(trace.launches, buffer.rival, key=lambda launch: launch.number)
    rivals = (launch for launch in trace.launches[at : at + 1] if launch.number == buffer.rival)
    views = ((rival, view) for rival in rivals for view in rival.memory if view.changed_words)
    return next((both for both in views if (both[1].identity, both[1].size) == (buffer.identity, buffer.size)), None)


def unfinished_input(trace: LaunchTrace, launch: TracedLaunch) -> tuple[TracedBuffer, TracedLaunch] | None:
    """Return an input that did not yet hold an earlier launch's output when this one began, and that launch."""
    for buffer in (buffer for buffer in launch.memory if not buffer.is_writable and 0 < buffer.rival < launch.number):
        if (found := rival_writer(trace, buffer)) and found[1].after != buffer.before:
            return buffer, found[0]
    return None


def first_stale_read(trace: LaunchTrace) -> TracedLaunch | None:
    """Return the first launch that computed from an input just as it was before an earlier launch wrote it."""
    for launch in trace.launches:
        if (found := unfinished_input(trace, launch)) and any(buffer.changed_words for buffer in launch.memory):
            writer = rival_writer(trace, found[0])
            if writer and writer[1].before == found[0].before:
                return launch
    return None
