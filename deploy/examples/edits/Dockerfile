# From the repository's root. RocksDB is built from source, in about 28 CPU-minutes.
#
#   docker build -f deploy/examples/edits/Dockerfile -t edits:0.1.0 .

FROM rust:1.95-slim-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ libclang-dev
WORKDIR /source
COPY . .
ENV CARGO_PROFILE_RELEASE_STRIP=symbols
RUN cargo build --release --locked --example edits

FROM debian:trixie-slim AS edits
RUN install -d -o 65532 -g 65532 /var/lib/edits
COPY --from=build /source/target/release/examples/edits /usr/local/bin/edits
ENV MILLSTREAM_STATE_DIR=/var/lib/edits
USER 65532:65532
WORKDIR /var/lib/edits
ENTRYPOINT ["/usr/local/bin/edits"]
