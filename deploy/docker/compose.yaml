# A cluster on one machine, to try ryarn. Every container holds the owner's token. See docs/admin.md.
name: ryarn

x-ryarn: &ryarn
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  init: true
  environment:
    RYARN_CONFIG: /client/client.toml

x-member: &member
  <<: *ryarn
  working_dir: /data
  volumes:
    - client:/client:ro
    - ./data:/data
  depends_on:
    head:
      condition: service_healthy

services:
  head:
    <<: *ryarn
    command: head
    hostname: head
    restart: unless-stopped
    volumes:
      - keys:/etc/ryarn
      - state:/var/lib/ryarn
      - client:/client
    healthcheck:
      test: [CMD, ryarn, node, list]
      interval: 2s
      retries: 15

  worker:
    <<: *member
    command: worker
    restart: unless-stopped
    scale: 2

  client:
    <<: *member
    profiles: [client]

volumes:
  keys:
  state:
  client:
