"""`tracewake policy learn`, `explain` and `check`. The `learn_*` modules are the stages of `learn`."""
