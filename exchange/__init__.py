"""Imports other tools' logs as records (`_import`), and exports records as reports (`_export`).

Nothing here executes anything or needs Linux. The commands `tracewake import` and `tracewake export` use this
package, which has no public names.
"""

__all__: list[str] = []
