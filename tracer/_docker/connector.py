"""Chooses between an observer in a container and one in a child process."""

from tracewake.tracer._config.spec import RunSpec
from tracewake.tracer._recorder.connection import ObserverConnection
from tracewake.tracer._recorder.local_session import SANDBOX_ENVIRONMENT, RecorderContext, connect_to_process
from tracewake.tracer._recorder.session import SessionCallbacks


def connect_observer(
    spec: RunSpec, context: RecorderContext, callbacks: SessionCallbacks
) -> ObserverConnection:
    """Start the observer where the run's isolation mode needs it."""
    if not context.sandbox.mode.is_container:
        return connect_to_process(context)
    # The Docker SDK is slow to import, and other modes should not wait for it.
    from tracewake.tracer._docker.connection import ContainerConnection

    return ContainerConnection(context.run_id, spec, context.sandbox, SANDBOX_ENVIRONMENT, callbacks.progress)
