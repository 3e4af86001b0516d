"""A record's bytes: `store` reads named files, `stream` frames items into compressed chunks, and
`stray_files` recognises what file managers, archivers and git add or change.
"""
