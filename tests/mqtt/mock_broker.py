"""A minimal broker on loopback that enforces limits of managed brokers which Mosquitto cannot be configured to have."""

import asyncio
from contextlib import asynccontextmanager, suppress

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

MAX_FILTERS_PER_PACKET = 8


class MockBroker:
    """It disconnects a client that subscribes to `$SYS` or to too many filters at once, or publishes over a limit."""

    def __init__(self, *, granted_qos=1, acknowledges_sys=False, allows_retain=True, max_payload=None, **connack):
        self._granted_qos, self._acknowledges_sys = granted_qos, acknowledges_sys
        self._allows_retain, self._max_payload = allows_retain, max_payload
        self._connack = Properties(PacketTypes.CONNACK)
        for name, value in connack.items():
            setattr(self._connack, name, value)
        self.url, self.alpn, self.subscriber = None, None, None
        self.filters, self.messages = [], []

    @asynccontextmanager
    async def serve(self, tls_context=None):
        async with await asyncio.start_server(self._serve_client, "127.0.0.1", 0, ssl=tls_context) as server:
            self.url = f"mqtt{'s' if tls_context else ''}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            try:
                yield self
            finally:
                server.abort_clients()

    async def _serve_client(self, reader, writer):
        if tls := writer.get_extra_info("ssl_object"):
            self.alpn = tls.selected_alpn_protocol()
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            _, body = await read_packet(reader)
            is_v5 = body[6] == paho.MQTTv5
            write_packet(writer, paho.CONNACK, b"\0\0" + (self._connack.pack() if is_v5 else b""))
            while self._handle_packet(writer, is_v5, *await read_packet(reader)):
                pass
        writer.close()

    def _handle_packet(self, writer, is_v5, header, body):
        """Return whether the connection stays open."""
        match header & 0xF0:
            case paho.SUBSCRIBE:
                return self._handle_subscribe(writer, is_v5, body)
            case paho.PUBLISH:
                topic, rest = split_string(body)
                packet_id, payload = rest[:2], rest[3 + rest[2] if is_v5 else 2 :]
                if (header & 1 and not self._allows_retain) or len(payload) > (self._max_payload or len(payload)):
                    return False
                self.messages.append((topic, payload))
                write_packet(writer, paho.PUBACK, packet_id)
            case paho.PINGREQ:
                write_packet(writer, paho.PINGRESP, b"")
        return header != paho.DISCONNECT

    def _handle_subscribe(self, writer, is_v5, body):
        header, rest, filters = body[: 2 + is_v5], body[2 + is_v5 :], []
        while rest:
            topic_filter, rest = split_string(rest)
            filters.append(topic_filter)
            rest = rest[1:]
        is_allowed = len(filters) <= MAX_FILTERS_PER_PACKET and not filters[0].startswith("$SYS")
        if is_allowed or self._acknowledges_sys:
            write_packet(writer, paho.SUBACK, header + bytes([self._granted_qos] * len(filters)))
        if is_allowed:
            self.filters, self.subscriber = self.filters + filters, writer
        return is_allowed


async def read_packet(reader):
    header, length = (await reader.readexactly(1))[0], await reader.readexactly(1)
    while length[-1] & 0x80:
        length += await reader.readexactly(1)
    return header, await reader.readexactly(VariableByteIntegers.decode(length)[0])


def write_packet(writer, header, body):
    writer.write(bytes([header]) + VariableByteIntegers.encode(len(body)) + body)


def split_string(data):
    end = 2 + int.from_bytes(data[:2])
    return data[2:end].decode(), data[end:]
