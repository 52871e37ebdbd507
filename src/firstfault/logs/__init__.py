"""Scan logs for every platform's signatures, and turn the matches into events.

Whether the job outlived an error is decided in five stages, each of which knows more than the last:

1. `to_event.describe` gives the line its signature's role. An error logged as a warning becomes a suspect.
2. Each platform's `refine` reads the lines around it. A traceback that reached the top level sets `Hit.final`; an
   ignored exception becomes a hint; a probe that goes on to find a device sets `Event.outlived`.
3. `outlived.Aftermath` reads the rest of that command's output. Progress, a finish, a recovery or a server's readiness
   sets `Event.outlived`, unless the error failed a request. A suspect that is far from any failure becomes a hint.
4. `engine.conclude` looks across the job's logs: a finish in one makes hints of the suspects in the others.
5. The judge turns outlived events into warnings. If the exit status is 0, so are all events from the job's own logs.
"""
