# Puts warpshim in front of whatever an image runs. From the top of the repository:
#
#     docker build -f docs/deployment/Dockerfile --build-arg BASE=IMAGE -t warpshim .

# Any x86-64 image with glibc 2.17 or later.
ARG BASE=nvidia/cuda:13.0.0-runtime-ubuntu24.04

FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
COPY . /source
RUN /source/scripts/release /dist && tar --extract --file /dist/*.tar.gz --directory /dist --strip-components=1

FROM ${BASE}
# With the library beside it, the command needs nowhere to write.
COPY --from=build /dist/bin/ /usr/local/bin/
USER 1000:1000
ENTRYPOINT ["warpshim", "run", "--"]
