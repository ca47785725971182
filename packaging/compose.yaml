# Three zones on one machine. docs/start/containers.md makes them each other's peers.
# The plant and the enterprise share no network, and both dial the DMZ.
name: bsfg

x-zone: &zone
  image: bsfg:0.2.0
  # It comes from `docker load`, and an image of that name from anywhere else is not ours.
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  healthcheck:
    test: [CMD, /usr/bin/bsfg, status, --ready]
    interval: 10s
    timeout: 10s
    start_period: 60s

services:
  plant:
    <<: *zone
    environment:
      BSFG_INIT_ZONE: PlantA
    volumes: ["plant:/var/lib/bsfg"]
    networks: [floor]

  dmz:
    <<: *zone
    environment:
      BSFG_INIT_ZONE: IDMZ
      BSFG_INIT_LISTEN: 0.0.0.0:9443
    volumes: ["dmz:/var/lib/bsfg"]
    networks: [floor, office]

  enterprise:
    <<: *zone
    environment:
      BSFG_INIT_ZONE: Enterprise
    volumes: ["enterprise:/var/lib/bsfg"]
    networks: [office]

volumes:
  plant:
  dmz:
  enterprise:

networks:
  floor:
    internal: true
  office:
    internal: true
