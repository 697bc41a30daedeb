# MinIO no longer publishes images, so this one is made from conda-forge's build.
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2.3.3@sha256:800e7ade3ffe29c9a9ac2026163131495f8197c3852e572c5835beb4e8a33cd6
ARG BASE_IMAGE=debian:bookworm-slim@sha256:734a72b3d6142a71993b4bc580ca01d8ca687f77a2c422d96a961d3376b179bc

FROM ${MICROMAMBA_IMAGE} AS fetch
ARG MINIO_PACKAGE=minio-server>=2025.01.20
RUN micromamba create --yes --quiet --prefix /tmp/minio --override-channels --channel conda-forge "$MINIO_PACKAGE"

FROM ${BASE_IMAGE}
# The health check uses curl. No program stays setuid, as in the other image.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/* \
    && find / -xdev -type f -perm /6000 -exec chmod a-s {} + \
    && groupadd --gid 10001 minio \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home minio \
    && install -d -o 10001 -g 10001 /data
COPY --from=fetch --chown=0:0 /tmp/minio/bin/minio /usr/local/bin/minio
USER 10001:10001
ENV HOME=/tmp
CMD ["minio", "--help"]
