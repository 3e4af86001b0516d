"""Turns a strace log into events.

The text: `lines` and `syntax` know strace's grammar, `log` puts the lines of one or many files in order,
and `joiner` makes whole calls of them. The meaning: `follower` hands each call to its row in `table`,
whose decoder updates what is known of `names` and `tasks`, and reports. A decoder that lacks something
raises `Unshown`, which becomes a gap.
"""
