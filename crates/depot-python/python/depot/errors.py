"""One exception for each thing that a caller might do about it."""


class DepotError(Exception):
    """Any failure of Depot's. `hint` says what to do, if anything is known."""

    hint: str | None = None

    def __str__(self) -> str:
        return super().__str__() + (f"\nHint: {self.hint}" if self.hint else "")


class NotFoundError(DepotError):
    """The lake, dataset, version or pin does not exist."""


class CollectedError(DepotError):
    """The version existed, and has been collected."""


class AlreadyExistsError(DepotError):
    """The name is taken."""


class InvalidError(DepotError):
    """The request is wrong, or the lake's rules forbid it. Repeating it will not help."""


class ConflictError(DepotError):
    """Another commit came first. Run the transaction again."""


class LeaseLapsedError(DepotError):
    """The process was silent for longer than its lease. Start the work again."""


class UnavailableError(DepotError):
    """The catalog, the storage or the service failed, or is full or busy. Try again later."""


class UnknownOutcomeError(DepotError):
    """The commit may have happened. Repeat it with the same idempotency key, or look."""


class DamagedError(DepotError):
    """Stored bytes are wrong or missing, or catalog and storage disagree."""


class UnsupportedError(DepotError):
    """The lake needs another release of Depot, or a migration."""


class ComputationError(DepotError):
    """A transformation failed."""


class UnauthenticatedError(DepotError):
    """The token is missing, wrong, expired or revoked."""


class ForbiddenError(DepotError):
    """The user lacks the right. What they may not know of is not found instead."""


class OverQuotaError(DepotError):
    """The owner who would pay has no room for it."""


def _of_kind(kind: str, message: str, hint: str | None) -> DepotError:
    """The exception for an error of the native module or of a service."""
    error: DepotError = globals().get(f"{kind}Error", DepotError)(message)
    error.hint = hint
    return error
