"""Rewrites one of Maven's `settings.xml` files without its passwords."""

import re


def offline_settings(original: bytes) -> bytes:
    """Keep only the mirrors' ids: Maven uses a cached artifact only if it knows the mirror it came from."""
    text = re.sub(rb"(?s)<!--.*?-->", b"", original)
    mirrors = []
    for mirror in re.findall(rb"(?s)<mirror>.*?</mirror>", text):
        names = b"".join(re.findall(rb"<id>[^<]*</id>|<mirrorOf>[^<]*</mirrorOf>", mirror))
        mirrors.append(b"<mirror>%s<url>https://offline.invalid/</url></mirror>" % names)
    return b"<settings><offline>true</offline><mirrors>%s</mirrors></settings>\n" % b"".join(mirrors)
