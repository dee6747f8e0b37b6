"""Failures that the user can mend."""

from aqe_contract import error_codes
from aqe_contract.addresses import redacted


class AqeError(Exception):
    """A failure whose message names the cause and the remedy, and is shown without a traceback.

    `code` tells a program which kind it is. The message never holds the secret parts of an address.
    """

    def __init__(self, message: str, code: str = error_codes.FAILED) -> None:
        super().__init__(redacted(message))
        self.code = code


class RasterError(AqeError):
    """One raster cannot be searched; others in the same job still can."""

    def __init__(self, message: str, code: str = error_codes.BAD_RASTER) -> None:
        super().__init__(message, code)
