"""What a run cannot see and what a checker covers, as `checked` and `not_checked` name them. Code selects by these."""

from firstfault.model.cause import Word


class Unseen(Word):
    """What a run leaves to a checker."""

    UNGUARDED = "overruns that stay inside mapped memory, races"
    CUDA_GUARDS = "stray reads, writes that jump the guards, overruns of shared or local memory, races"
    GUARD_PAGES = "stray reads just outside a buffer, overruns of local and private arrays, races"
    GUARD_ZONES = "stray reads, writes more than 4 KiB outside a buffer, overruns of local and private arrays, races"

    def given(self, *, races: bool) -> str:
        """Return what is left after `--races`, if that was on."""
        return f"{self} within a kernel" if races else self


class RaceCheck(Word):
    ALL = "races"
    SHARED_MEMORY = "races in shared memory"
