"""The offline HTML bundle: raw evidence, and pages that anyone can compute again from that evidence.

`build_view_models` judges the evidence and builds the `view_models`, which are stored as JSON. One of the
`layouts` renders those as HTML. `write` and `check` both run these two steps on a private copy of the
evidence. `manifest` lists and signs the files, and `archive` packs them.
"""
