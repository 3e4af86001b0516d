"""The recorder: starts the observer, sends it commands, and writes what it reports to the record.

`resolve_options` turns `RunOptions` into a `RunSpec`. A `LocalSession` then joins an `ObserverConnection`, a
`BatchReceiver` that writes the record, and a `ControlServer` that takes viewers' requests.
"""
