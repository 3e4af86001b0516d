"""`--export`: the directory that receives the final workspace."""

from pathlib import Path

from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc.messages import FinalReply, RunFinished
from tracewake.tracer._ipc.tree_transfer import TreeMessage, TreeTransferError, TreeUnpacker


class WorkspaceExport:
    def __init__(self, folder: Path | None) -> None:
        """With None, nothing is exported."""
        self._unpacker = None if folder is None else TreeUnpacker(bytes(folder))
        self._error: str | None = None
        self._made = None if folder is None or folder.exists() else folder
        try:
            if self._made:
                self._made.mkdir(parents=True)
        except OSError as error:
            raise RunError(f"cannot export to {folder}: {error.strerror}") from error

    def take(self, message: TreeMessage) -> None:
        """Unpack one message. An observer that shares the caller's paths writes the directory itself."""
        try:
            if self._unpacker and not self._error:
                self._unpacker.take(message)
        except TreeTransferError as error:
            self._error = str(error)

    def close(self, last: FinalReply) -> str | None:
        """Finish the export, and return an error message if it failed."""
        if self._unpacker is None:
            return None
        self._unpacker.close()
        return self._error or (last.export_error if isinstance(last, RunFinished) else last.message)

    def discard(self) -> None:
        if self._made:
            self._made.rmdir()
