#!/bin/sh
# Hashes the passwords in the environment into a private file, and starts the broker.
set -eu
umask 077
printf 'streamdiv:%s\nsensors:%s\nalerts:%s\n' "$DAEMON_PASSWORD" "$SENSORS_PASSWORD" "$ALERTS_PASSWORD" >/tmp/passwords
mosquitto_passwd -U /tmp/passwords
exec mosquitto -c /mosquitto/config/mosquitto.conf
