# The observer on top of any base image. `tracewake run --isolation docker` builds this on first use.
#
# The observer brings its own Python and libraries, so the base needs neither, and the build runs
# nothing and fetches nothing. To build by hand:
#
#   tracewake image --context build/image
#   docker build --build-arg BASE=debian:bookworm-slim --tag my-observer .
ARG BASE=python:3.12-slim-bookworm
FROM ${BASE}

# Nothing uses this. Every builder shows it beside its own message about a missing folder.
ARG IF_THE_COPY_FAILS="first run: tracewake image --context build/image"
# This holds /observer alone, which is root's and has mode 0700.
COPY build/image/ /

# The observer is root, with five capabilities. It makes each candidate UID 65534, with none.
USER 0:0
WORKDIR /
HEALTHCHECK NONE
ENTRYPOINT ["/observer/ld.so", "--library-path", "/observer/lib", "/observer/python", "-X", "utf8", "-m", "tracewake.tracer._observer"]
CMD []
