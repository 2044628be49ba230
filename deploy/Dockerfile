# From the repository's root:
#
#   docker build -f deploy/Dockerfile -t millstream:0.1.0 .
#   docker build -f deploy/Dockerfile -t millstream-operator:0.1.0 --target operator .

FROM rust:1.95-slim-trixie AS source
WORKDIR /source
COPY . .
ENV CARGO_PROFILE_RELEASE_STRIP=symbols

FROM source AS build-millstream
RUN cargo build --release --locked -p millstream-cli

FROM source AS build-operator
RUN cargo build --release --locked -p millstream-operator

FROM debian:trixie-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/lib/millstream
# A number, since Kubernetes cannot tell from a name that it is not root.
USER 65532:65532

FROM base AS operator
COPY --from=build-operator /source/target/release/millstream-operator /usr/local/bin/millstream-operator
ENTRYPOINT ["/usr/local/bin/millstream-operator"]

FROM base AS millstream
COPY --from=build-millstream /source/target/release/millstream /usr/local/bin/millstream
# `serve` refuses these addresses until it is told how clients log in, or to let anyone in.
ENV MILLSTREAM_DATA=/var/lib/millstream \
    MILLSTREAM_LISTEN=0.0.0.0:9092 \
    MILLSTREAM_HTTP=0.0.0.0:8080 \
    MILLSTREAM_LOG=localhost:9092
WORKDIR /var/lib/millstream
EXPOSE 9092 9093 8080
ENTRYPOINT ["/usr/local/bin/millstream"]
CMD ["serve"]
