# streamdiv and a broker. docs/deployment.md explains how to create the .env file that this needs.
name: streamdiv

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 1m # both save their state on shutdown
  logging:
    driver: local # rotates logs, unlike the default driver

services:
  mosquitto:
    <<: *hardened
    image: eclipse-mosquitto:2.0
    user: "1883:1883"
    entrypoint: [sh, /mosquitto/config/start.sh]
    environment:
      DAEMON_PASSWORD: ${DAEMON_PASSWORD:?put it in deploy/.env}
      SENSORS_PASSWORD: ${SENSORS_PASSWORD:?put it in deploy/.env}
      ALERTS_PASSWORD: ${ALERTS_PASSWORD:?put it in deploy/.env}
    ports: ["1883:1883"]
    volumes:
      - ./mosquitto:/mosquitto/config:ro
      - broker:/mosquitto/data

  streamdiv:
    <<: *hardened
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    depends_on: [mosquitto]
    environment:
      STREAMDIV_CONFIG: /etc/streamdiv/streamdiv.toml
      STREAMDIV_BROKER: mqtt://mosquitto
      STREAMDIV_USERNAME: streamdiv
      STREAMDIV_PASSWORD: ${DAEMON_PASSWORD:?put it in deploy/.env}
      STREAMDIV_HTTP: 0.0.0.0:8750
      STREAMDIV_HTTP_TOKEN: ${HTTP_TOKEN:?put it in deploy/.env}
    ports: ["127.0.0.1:8750:8750"]
    volumes:
      - ./config:/etc/streamdiv:ro
      - state:/var/lib/streamdiv

volumes:
  broker:
  state:
