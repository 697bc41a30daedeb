# MinIO no longer publishes images, so this one is made from conda-forge's build.
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2.3.3
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${MICROMAMBA_IMAGE} AS fetch
ARG MINIO_PACKAGE=minio-server>=2025.01.20
RUN micromamba create --yes --quiet --prefix /tmp/minio --override-channels --channel conda-forge "$MINIO_PACKAGE"

FROM ${BASE_IMAGE}
# The health check uses curl.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 minio \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home minio \
    && install -d -o 10001 -g 10001 /data
COPY --from=fetch --chown=0:0 /tmp/minio/bin/minio /usr/local/bin/minio
USER 10001:10001
ENV HOME=/tmp
CMD ["minio", "--help"]
