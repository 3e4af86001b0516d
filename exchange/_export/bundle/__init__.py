"""The offline bundle: raw evidence, and pages that anyone can compute from it again.

    evidence/ --Kind.read, the judge--> sheets (JSON) --layout--> pages (HTML)

`write` and `check` run the same two steps, each on a private copy of the evidence.
"""
