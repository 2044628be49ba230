# Three nodes to develop against: docker compose -f deploy/compose.yaml up --build --wait
#
#   From other containers   node-1:9092,node-2:9092,node-3:9092
#   From this machine       127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094
#   The console             http://127.0.0.1:8080, and 8081 and 8082
#
# Nobody is asked to log in, so the ports are published on 127.0.0.1 only.
name: millstream

x-node: &node
  image: millstream:0.1.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 1m
  healthcheck:
    test: [CMD, millstream, topic, list, --timeout, 3s]
    interval: 5s
    timeout: 5s
    start_period: 1m

x-settings: &settings
  MILLSTREAM_PEERS: 1@node-1:9093,2@node-2:9093,3@node-3:9093
  MILLSTREAM_PEER_LISTEN: 0.0.0.0:9093
  MILLSTREAM_LISTEN: inside=0.0.0.0:9092,outside=0.0.0.0:9094
  MILLSTREAM_ALLOW_ANONYMOUS: "true"

services:
  node-1:
    <<: *node
    # The others use the image that this one builds.
    build: { context: .., dockerfile: deploy/Dockerfile }
    environment:
      <<: *settings
      MILLSTREAM_NODE_ID: "1"
      MILLSTREAM_ADVERTISE: inside=node-1:9092,outside=127.0.0.1:9092
    ports: ["127.0.0.1:9092:9094", "127.0.0.1:8080:8080"]
    volumes: ["node-1:/var/lib/millstream"]

  node-2:
    <<: *node
    environment:
      <<: *settings
      MILLSTREAM_NODE_ID: "2"
      MILLSTREAM_ADVERTISE: inside=node-2:9092,outside=127.0.0.1:9093
    ports: ["127.0.0.1:9093:9094", "127.0.0.1:8081:8080"]
    volumes: ["node-2:/var/lib/millstream"]

  node-3:
    <<: *node
    environment:
      <<: *settings
      MILLSTREAM_NODE_ID: "3"
      MILLSTREAM_ADVERTISE: inside=node-3:9092,outside=127.0.0.1:9094
    ports: ["127.0.0.1:9094:9094", "127.0.0.1:8082:8080"]
    volumes: ["node-3:/var/lib/millstream"]

volumes:
  node-1:
  node-2:
  node-3:
